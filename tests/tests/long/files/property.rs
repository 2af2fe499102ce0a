//! Whatever is done to a folder, in whatever order, each row that was there at a look is read once.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::time::SystemTime;

use fastrand::Rng;
use penstock::prelude::*;

use super::rig::*;

struct File {
    name: String,
    text: String,
    /// The file while it is being written, and the bytes that are still to come.
    writer: Option<(fs::File, Vec<u8>)>,
    /// The name under which a longer version is being written.
    draft: Option<String>,
    /// Its name at the last look.
    looked_as: String,
    /// Its name is all that ties it to what was read, so it is left alone until the next look.
    is_busy: bool,
}

impl File {
    fn is_plain(&self) -> bool {
        !self.name.ends_with(".gz")
    }
}

struct Story {
    job: Job,
    rng: Rng,
    has_header: bool,
    files: Vec<File>,
    count: u32,
}

impl Story {
    fn name(&mut self) -> String {
        self.count += 1;
        format!("in/{}{}-{}", ["", "sub/"][self.rng.usize(..2)], self.rng.u8(..), self.count)
    }

    fn rows(&mut self) -> String {
        let first = self.count;
        self.count += self.rng.u32(1..4);
        (first..self.count).map(|n| format!("this is the row with the number {n}\n")).collect()
    }

    fn new_text(&mut self) -> String {
        format!("{}{}", if self.has_header { "value\n" } else { "" }, self.rows())
    }

    fn begin(&self, name: &str, bytes: Vec<u8>) -> Option<(fs::File, Vec<u8>)> {
        let file = fs::File::options().create(true).append(true).open(self.job.path(name));
        Some((file.unwrap(), bytes))
    }

    /// Writes some more of a file, and closes it at its end. A `.gz` then replaces its original.
    fn write_piece(&mut self, file: &mut File, all: bool) {
        let Some((open, rest)) = &mut file.writer else { return };
        let len = if all { rest.len() } else { self.rng.usize(1..=rest.len()) };
        open.write_all(&rest.drain(..len).collect::<Vec<_>>()).unwrap();
        // Otherwise a run that is ending would wait a moment for the rest.
        open.set_modified(SystemTime::now() - secs(2)).unwrap();
        if rest.is_empty() {
            file.writer = None;
            file.draft.take().into_iter().for_each(|draft| self.job.rename(&draft, &file.name));
            let original = file.name.strip_suffix(".gz");
            original.into_iter().for_each(|name| fs::remove_file(self.job.path(name)).unwrap());
        }
    }

    fn step(&mut self) {
        if self.files.is_empty() || self.rng.u8(..6) == 0 {
            let (name, text) = (self.name(), self.new_text());
            let writer = self.begin(&name, text.clone().into_bytes());
            return self.files.push(File {
                name,
                text,
                writer,
                draft: None,
                looked_as: String::new(),
                is_busy: false,
            });
        }
        let at = self.rng.usize(..self.files.len());
        if self.files[at].is_busy {
            return;
        }
        let mut file = self.files.swap_remove(at);
        let action = self.rng.u8(..11);
        println!("{action} on {}, which is open: {}", file.name, file.writer.is_some());
        match action {
            0 if file.is_plain() && file.draft.is_none() || file.writer.is_none() => {
                let name = self.name() + if file.is_plain() { "" } else { ".gz" };
                self.job.rename(&file.name, &name);
                file.name = name;
            }
            _ if file.writer.is_some() => self.write_piece(&mut file, action > 4),
            1 | 2 if file.is_plain() => {
                let rows = self.rows();
                file.text += &rows;
                file.writer = self.begin(&file.name, rows.into_bytes());
            }
            3 | 4 => {
                file.text = if action == 3 { self.new_text() } else { file.text + &self.rows() };
                let bytes =
                    if file.is_plain() { file.text.clone().into() } else { gzip(&file.text) };
                self.job.put(&file.name, bytes);
            }
            5 if file.is_plain() => {
                file.name += ".gz";
                file.writer = self.begin(&file.name, gzip(&file.text));
            }
            8 if file.is_plain() && file.looked_as == file.name => {
                let rows = self.rows();
                self.job.append(&file.name, &rows);
                file.text += &rows;
                let rotated = format!("{}.{}.gz", file.name, self.count);
                self.job.pack(&file.name, &rotated);
                file.name = rotated;
                file.is_busy = true;
            }
            9 if file.is_plain() => {
                file.text += &self.rows();
                let draft = self.name();
                file.writer = self.begin(&draft, file.text.clone().into_bytes());
                file.draft = Some(draft);
            }
            6 => return fs::remove_file(self.job.path(&file.name)).unwrap(),
            _ => self.job.set_modified(&file.name, SystemTime::now()),
        }
        self.files.push(file);
    }

    /// The rows of the files that are complete.
    fn rows_due(&self) -> impl Iterator<Item = String> {
        let complete = self.files.iter().filter(|file| file.writer.is_none());
        let rows = complete.flat_map(|file| file.text.lines().skip(self.has_header.into()));
        rows.map(str::to_owned)
    }
}

#[test]
#[cfg(target_os = "linux")]
fn each_row_is_read_once_whatever_is_done_to_the_files() {
    let seeds = std::env::var("PENSTOCK_SEEDS").map_or(16, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let (rng, has_header) = (Rng::with_seed(seed), seed % 2 == 0);
        let mut story = Story { job: Job::new(), rng, has_header, files: Vec::new(), count: 0 };
        fs::create_dir(story.job.path("in/sub")).unwrap();
        let source = if has_header { Files::csv } else { Files::text }(story.job.path("in"));
        let source = source.recursive().max_files_per_trigger(1 + seed as usize % 3);
        let (mut query, mut read) = (story.job.start_on_request(source.clone()), BTreeSet::new());
        for _ in 0..40 {
            (0..story.rng.u8(1..4)).for_each(|_| story.step());
            if story.rng.u8(..4) == 0 {
                println!("restart");
                query.stop().unwrap();
                query = story.job.start_on_request(source.clone());
            }
            println!("look");
            for row in story.job.catch_up(&query) {
                let is_in = |file: &File| file.text.lines().any(|line| line == row);
                assert!(story.files.iter().any(is_in), "seed {seed}: {row:?} is no row");
                assert!(read.insert(row.clone()), "seed {seed}: {row:?} is read twice");
            }
            let unread = story.rows_due().find(|row| !read.contains(row));
            assert_eq!(unread, None, "seed {seed}");
            story
                .files
                .iter_mut()
                .for_each(|file| (file.is_busy, file.looked_as) = (false, file.name.clone()));
        }
    }
}

#[test]
fn each_line_of_a_log_is_read_once_however_it_is_rotated() {
    let seeds = std::env::var("PENSTOCK_SEEDS").map_or(16, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (job, mut rng) = (Job::new(), Rng::with_seed(seed));
        let (format, header): (fn(_) -> _, _) =
            if seed % 2 == 0 { (Files::csv, "value\n") } else { (Files::text, "") };
        let source = format(job.path(if seed % 4 < 2 { "in/app.log" } else { "in/app*" })).tail();
        let (mut query, mut count) = (job.start_on_request(source.clone()), 0);
        job.append("in/app.log", header);
        job.catch_up(&query);
        for look in 0..30 {
            job.await_next_file_time();
            let mut written = Vec::new();
            let mut write = |rng: &mut Rng| {
                for _ in 0..rng.u8(..2) {
                    count += 1;
                    job.append("in/app.log", format!("{count}\n"));
                    written.push(count.to_string());
                }
            };
            write(&mut rng);
            if let Some(rotate) = super::tail::ROTATIONS.get(rng.usize(..6)) {
                rotate(&job, look, header);
            }
            write(&mut rng);
            if rng.u8(..4) == 0 {
                query.stop().unwrap();
                query = job.start_on_request(source.clone());
            }
            assert_eq!(job.catch_up(&query), sorted(written), "seed {seed}, look {look}");
        }
    }
}
