//! A query to look at, and a plain HTTP client.

use std::io::{Read, Write};
use std::net::TcpStream;

use penstock::StreamingQuery;
use penstock::monitor::MonitorServer;
use penstock::prelude::*;
use penstock::storage::MemoryStore;

/// Text that means something in HTML, in JSON and in Prometheus's format.
pub const AWKWARD: &str = "</script><img src=x onerror=\"document.title='ran'\">&amp; \\\\n \\\" é";

pub fn session() -> Session {
    Session::builder().workers(1).build().unwrap()
}

pub struct Counting {
    input: MemoryStream<String>,
    pub query: StreamingQuery,
}

impl Counting {
    /// Counts seconds by the minute. Other text fails it.
    pub fn start(session: &Session, name: &str) -> Self {
        let input = MemoryStream::new();
        let writer = stream_query! {
            from text in session.read_stream().source(input.clone()).load::<String>().unwrap();
            let second = text.parse::<i64>().map_err(|_| text.clone())?;
            watermark Timestamp::from_secs(second) delay 5s;
            window tumbling(1min);
            aggregate n = count();
            name "minutes";
            late into MemorySink::new();
            select n;
            into MemorySink::new();
        };
        let query = writer.query_name(name).checkpoint_store(MemoryStore::new()).start().unwrap();
        Self { input, query }
    }

    pub fn feed(&self, seconds: &[i64]) {
        self.input.add(seconds.iter().map(i64::to_string));
        self.query.process_all_available().unwrap();
    }

    pub fn fail(&self, text: &str) {
        self.input.add([text.to_owned()]);
        self.query.await_termination().unwrap_err();
    }
}

/// The head and the body of the answer to `request`, which is a method and a path.
pub fn ask(monitor: &MonitorServer, request: &str, host: &str) -> (String, String) {
    let (mut socket, mut answer) =
        (TcpStream::connect(monitor.local_addr()).unwrap(), String::new());
    socket.write_all(format!("{request} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes()).unwrap();
    socket.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head.to_owned(), body.to_owned())
}

pub fn get(monitor: &MonitorServer, path: &str) -> String {
    let (head, body) = ask(monitor, &format!("GET {path}"), &monitor.local_addr().to_string());
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    body
}
