//! A relay between the connector and the test's server, which breaks at a chosen statement.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use penstock::connectors::postgres::Postgres;

use super::database::{Database, eventually};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Break {
    /// The connection ends, and the server never gets the statement.
    Before,
    /// The server runs the statement, and the client never gets the answer.
    After,
    /// The statement waits for [`Relay::release`].
    Hold,
    /// The client is cut off at once, and the server gets the statement on [`Relay::release`].
    Late,
}

#[derive(Default)]
struct State {
    armed: Option<(&'static str, Break)>,
    held: bool,
    /// A connection is cut once the server has sent this many bytes on it.
    byte_limit: Option<usize>,
}

pub struct Relay {
    url: String,
    state: Arc<Mutex<State>>,
}

impl Relay {
    pub fn new(database: &Database) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!("postgres://postgres@{address}/{}?sslmode=disable", database.name);
        let (state, port) = (Arc::<Mutex<State>>::default(), database.port);
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, state) = (TcpStream::connect(("127.0.0.1", port)), shared.clone());
                thread::spawn(move || relay(client, server?, &state));
            }
        });
        Self { url, state }
    }

    pub fn postgres(&self) -> Postgres {
        Postgres::new(&self.url).unwrap()
    }

    /// Breaks once, when the client next sends `text`.
    pub fn arm(&self, text: &'static str, how: Break) {
        self.state.lock().unwrap().armed = Some((text, how));
    }

    /// Breaks once, when the server has sent this much on one connection.
    pub fn cut_after(&self, bytes: usize) {
        self.state.lock().unwrap().byte_limit = Some(bytes);
    }

    pub fn await_break(&self) {
        eventually("the relay to break", || {
            let state = self.state.lock().unwrap();
            state.armed.is_none() && state.byte_limit.is_none()
        });
    }

    pub fn release(&self) {
        self.state.lock().unwrap().held = false;
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.release();
    }
}

fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    state: &Arc<Mutex<State>>,
) -> std::io::Result<()> {
    [&client, &server].iter().try_for_each(|socket| socket.set_nodelay(true))?;
    let (answers, back, shared) = (server.try_clone()?, client.try_clone()?, state.clone());
    thread::spawn(move || relay_answers(answers, back, &shared));
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let sent = &buffer[..length];
        let how = {
            let mut state = state.lock().unwrap();
            let due =
                state.armed.take_if(|(text, _)| String::from_utf8_lossy(sent).contains(*text));
            state.held |= matches!(due, Some((_, Break::Hold | Break::Late)));
            due.map(|(_, how)| how)
        };
        if how.is_some_and(|how| how != Break::Hold) {
            client.shutdown(Shutdown::Both)?;
        }
        match how {
            Some(Break::Before) => break,
            Some(_) => eventually("the release", || !state.lock().unwrap().held),
            None => {}
        }
        server.write_all(sent)?;
    }
    server.shutdown(Shutdown::Write)
}

fn relay_answers(
    mut server: TcpStream,
    mut client: TcpStream,
    state: &Mutex<State>,
) -> std::io::Result<()> {
    let (mut buffer, mut sent) = (vec![0; 1 << 12], 0);
    while let Ok(length @ 1..) = server.read(&mut buffer) {
        client.write_all(&buffer[..length])?;
        sent += length;
        if state.lock().unwrap().byte_limit.take_if(|limit| sent > *limit).is_some() {
            server.shutdown(Shutdown::Both)?;
            break;
        }
    }
    client.shutdown(Shutdown::Both)
}
