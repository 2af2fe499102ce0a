//! Input that is compressed, in one large file, in very many files, or in wide rows.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Instant;

use flate2::write::GzEncoder;
use penstock::prelude::*;
use penstock::{Field, Row, Schema, StreamingQuery};

use crate::case::{Case, Meter, Outcome, cpu_seconds, peak_mib};
use crate::events::{Event, MIDNIGHT, Tally, event, read_events, write_events};

pub const CASES: &[Case] = &[
    Case {
        name: "dedup_files",
        size: 2_000_000,
        level_memory: true,
        run: |size, meter| dedup(size, meter, 100_000, Packing::Plain),
    },
    Case {
        name: "dedup_gzip_files",
        size: 2_000_000,
        level_memory: true,
        run: |size, meter| dedup(size, meter, 100_000, Packing::Gzip),
    },
    Case {
        name: "dedup_one_file",
        size: 2_000_000,
        level_memory: true,
        run: |size, meter| dedup(size, meter, usize::MAX, Packing::Plain),
    },
    Case {
        name: "dedup_one_gzip",
        size: 2_000_000,
        level_memory: true,
        run: |size, meter| dedup(size, meter, usize::MAX, Packing::Gzip),
    },
    Case { name: "many_files", size: 50_000, level_memory: false, run: many_files },
    Case { name: "many_tails", size: 400, level_memory: false, run: many_tails },
    Case { name: "wide_camel", size: 200, level_memory: true, run: wide_camel },
];

#[derive(PartialEq)]
enum Packing {
    Plain,
    Gzip,
}

/// `size` rows a millisecond apart, of which every tenth repeats the id of the one before.
fn dedup(size: u64, meter: &mut Meter, rows_a_file: usize, packing: Packing) -> Outcome {
    let (session, tally, input) = (Session::new()?, Tally::default(), meter.path("in"));
    let events = (0..size).map(|at| event(at - u64::from(at % 10 == 9), 0, at));
    write_events(&input, rows_a_file, events)?;
    if packing == Packing::Gzip {
        let files = fs::read_dir(&input)?.collect::<Result<Vec<_>, _>>()?;
        files.iter().try_for_each(|file| compress(&file.path()))?;
    }
    meter.start()?;
    let query = stream_query! {
        from e in read_events(&session, &input)?;
        watermark e.at delay 10s;
        distinct by e.id within 10s;
        select e.id;
        into tally.sink(|id: &u64| id % 10 != 9);
        trigger available_now();
        checkpoint meter.path("checkpoint");
    };
    query.start()?.await_termination()?;
    tally.expect(size / 10 * 9)
}

fn compress(path: &Path) -> Outcome {
    let packed = File::create(path.with_extension("gz"))?;
    let mut encoder = GzEncoder::new(packed, flate2::Compression::fast());
    io::copy(&mut File::open(path)?, &mut encoder)?;
    encoder.finish()?;
    Ok(fs::remove_file(path)?)
}

fn line(id: u64) -> String {
    format!("{{\"id\":{id},\"key\":0,\"at\":{MIDNIGHT}}}\n")
}

/// Starts a query that only counts its rows, and lets it catch up.
fn follow(
    session: &Session,
    files: Files,
    tally: &Tally,
    checkpoint: &Path,
) -> Outcome<StreamingQuery> {
    let writer = session.read_stream().source(files).load::<Event>()?.write_stream();
    let writer = writer.sink(tally.sink(|event: &Event| event.key == 0));
    let query = writer.checkpoint_location(checkpoint).start()?;
    query.process_all_available()?;
    Ok(query)
}

/// How many seconds pass until `rows` have been written, without asking the query to look.
fn wait_for(tally: &Tally, rows: u64) -> Outcome<f64> {
    let started = Instant::now();
    while tally.expect(rows).is_err() && started.elapsed() < mins(1) {
        sleep(millis(5));
    }
    tally.expect(rows).map(|()| started.elapsed().as_secs_f64())
}

/// `size` files of one row are read, ten more come each second, and the query is started again.
fn many_files(size: u64, meter: &mut Meter) -> Outcome {
    const NEW_FILES: u64 = 200;
    let (session, tally, input) = (Session::new()?, Tally::default(), meter.path("in"));
    write_events(&input, 1, (0..size).map(|id| event(id, 0, 0)))?;
    meter.start()?;
    let query = follow(&session, Files::json(&input), &tally, &meter.path("checkpoint"))?;

    let (cpu_before, started, mut longest) = (cpu_seconds()?, Instant::now(), 0_f64);
    for id in size..size + NEW_FILES {
        fs::write(input.join(".draft"), line(id))?;
        fs::rename(input.join(".draft"), input.join(format!("{id}.json")))?;
        if id % 20 == 0 {
            longest = longest.max(wait_for(&tally, id + 1)?);
        }
        sleep((millis(100) * (id + 1 - size) as u32).saturating_sub(started.elapsed()));
    }
    let share = (cpu_seconds()? - cpu_before) / started.elapsed().as_secs_f64();
    meter.at_most(10.0, "% of a core", 100.0 * share);
    meter.at_most(1.0, "s for a new file", longest);

    query.stop()?;
    meter.at_most(300.0, "MiB", peak_mib()?);
    // In this process, the allocator would still hold what the first run has freed.
    let mut restart = Command::new(std::env::current_exe()?);
    let peak =
        restart.arg("--restart").arg(meter.path("")).stderr(Stdio::inherit()).output()?.stdout;
    meter.at_most(300.0, "MiB in a restart", String::from_utf8(peak)?.trim().parse()?);
    tally.expect(size + NEW_FILES)
}

/// Restarts `many_files` in its folder, and prints the peak memory.
pub fn restart(folder: &Path) -> Outcome {
    let (session, tally) = (Session::new()?, Tally::default());
    follow(&session, Files::json(folder.join("in")), &tally, &folder.join("checkpoint"))?.stop()?;
    tally.expect(0)?;
    println!("{}", peak_mib()?);
    Ok(())
}

/// `size` logs are followed, half are deleted, and one gets ten more lines, one after the other.
fn many_tails(size: u64, meter: &mut Meter) -> Outcome {
    let (session, tally, input) = (Session::new()?, Tally::default(), meter.path("in"));
    let log = |number: u64| input.join(format!("job{number}.log"));
    fs::create_dir(&input)?;
    (0..size).try_for_each(|number| fs::write(log(number), line(number)))?;
    meter.start()?;
    let query = follow(&session, Files::json(&input).tail(), &tally, &meter.path("checkpoint"))?;
    (0..size / 2).try_for_each(|number| fs::remove_file(log(number)))?;
    let (mut last, mut longest) = (File::options().append(true).open(log(size - 1))?, 0_f64);
    for id in size..size + 10 {
        sleep(millis(200));
        last.write_all(line(id).as_bytes())?;
        longest = longest.max(wait_for(&tally, id + 1)?);
    }
    meter.at_most(1.0, "s for a new line", longest);
    Ok(query.stop()?)
}

/// Rows of `size` fields such as `field_7`, under keys such as `Field7`, with numbers in quotes.
fn wide_camel(size: u64, meter: &mut Meter) -> Outcome {
    const ROWS: u64 = 1000;
    let (session, tally, input) = (Session::new()?, Tally::default(), meter.path("in.json"));
    let entries: Vec<_> = (0..size).map(|at| format!("\"Field{at}\":\"{at}\"")).collect();
    let (row, mut file) = (format!("{{{}}}\n", entries.join(",")), File::create(&input)?);
    (0..ROWS).try_for_each(|_| file.write_all(row.as_bytes()))?;
    meter.start()?;
    let name = |at| format!("field_{at}");
    let schema = Schema::Struct((0..size).map(|at| Field::new(name(at), Schema::U64)).collect());
    let reader = session.read_stream().format("json").option("path", input.display());
    let rows = reader.schema(schema).load::<Row>()?;
    let last = name(size - 1);
    let values = rows.map(move |row| row.get::<u64>(&last).ok());
    let writer = values.write_stream().sink(tally.sink(move |value| *value == Some(size - 1)));
    writer.trigger(Trigger::available_now()).start()?.await_termination()?;
    tally.expect(ROWS)
}
