//! A sink's check of its rows runs before the commit, in whichever process has them.

use penstock::connector::{AnyMode, AnyTrigger, BadRow, Delivery, Sink};

use super::*;

/// A sink that is handed batches, and takes no multiple of 10.
struct Choosy(MemorySink<(u64, i64)>);

impl Sink<(u64, i64)> for Choosy {
    type Modes = AnyMode;
    type Triggers = AnyTrigger;

    fn delivery(self) -> Result<Delivery<(u64, i64)>> {
        let check = |(n, _): &(u64, i64)| Ok((n % 10 == 0).then(|| format!("{n} is round")));
        Ok(self.0.delivery()?.check_rows(move || Ok(check)))
    }
}

#[test]
fn rows_that_a_sinks_check_refuses_are_bad_rows() {
    let (input, output, letters) =
        (MemoryStream::new(), MemorySink::new(), MemorySink::<BadRow>::new());
    input.add(0..100_u64);
    let sessions = sessions(2);
    let queries = start_all(&sessions, |_, session| {
        let numbers = session.read_stream().source(input.clone()).load::<u64>()?;
        // The keys spread the rows over both processes.
        stream_query! { from n in numbers; group by n; aggregate times = count(); select (n, times); }
            .write_stream()
            .output_mode(Update)
            .sink(Choosy(output.clone()))
            .dead_letters(letters.clone())
            .start()
    });
    queries[0].process_all_available().unwrap();
    let mut written: Vec<_> = output.rows().into_iter().map(|(n, _)| n).collect();
    written.sort_unstable();
    assert_eq!(written, Vec::from_iter((0..100).filter(|n| n % 10 != 0)));
    assert_eq!(queries[0].last_progress().unwrap().sink.num_output_rows, 90);
    assert_eq!(letters.rows().len(), 10);
    assert!(letters.rows().iter().all(|letter| letter.error.contains("is round")));
}
