//! Counts the words that a socket sends, and prints the totals after each batch.
//!
//! Run `nc -l 9999` in one terminal and `word_count 127.0.0.1:9999` in another, and type into the first.
//! Ctrl-C stops it cleanly.

use penstock::connectors::Socket;
use penstock::prelude::*;

fn main() -> Result<(), BoxError> {
    let address = std::env::args().nth(1).ok_or("usage: word_count HOST:PORT")?;
    let session = Session::builder().stop_on_signal(true).build()?;
    let lines = session.read_stream().source(Socket::new(address)).load::<String>()?;

    let query = stream_query! {
        from line in lines;
        for word in line.split_whitespace();
        group by word;
        aggregate count = count();
        order by count desc, word;
        into Console::new();
        mode Complete;
    }
    .start()?;
    Ok(query.await_termination()?)
}
