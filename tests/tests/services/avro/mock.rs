//! A schema registry on loopback, with the requests of Confluent's API that serializers make.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use penstock::format::SchemaRegistry;
use serde_json::{Value, json};

pub struct MockRegistry {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// Each as the registry gives it. Its id is its place, from 1.
    pub schemas: Vec<Value>,
    /// The status of every answer, while there is one.
    pub failure: Option<u16>,
    /// The request lines so far, each with its `Authorization`.
    pub requests: Vec<String>,
}

impl State {
    pub fn register(&mut self, subject: &str, mut schema: Value) -> Value {
        let of_subject = || self.schemas.iter().filter(|known| known["subject"] == subject);
        if let Some(known) = of_subject().find(|known| known["schema"] == schema["schema"]) {
            return known.clone();
        }
        let id = self.schemas.len() + 1;
        schema["version"] = json!(of_subject().count() + 1);
        (schema["id"], schema["subject"]) = (json!(id), json!(subject));
        schema["guid"] = json!(uuid::Uuid::from_u128(id as u128));
        self.schemas.push(schema.clone());
        schema
    }

    fn answer(&mut self, path: &str, body: Value) -> (u16, Value) {
        let path = path.split('?').next().unwrap().replace("%2F", "\0");
        let parts = Vec::from_iter(path.split('/').skip(1).map(|part| part.replace('\0', "/")));
        let find = |state: &Self, test: &dyn Fn(&Value) -> bool| {
            state.schemas.iter().rfind(|it| test(it)).cloned()
        };
        let found = match Vec::from_iter(parts.iter().map(String::as_str))[..] {
            _ if let Some(status) = self.failure => {
                return (
                    status,
                    json!({ "error_code": status, "message": "as the test has asked" }),
                );
            }
            ["schemas", "ids", id] => find(self, &|it| it["id"].as_u64() == id.parse().ok()),
            ["schemas", "guids", guid] => find(self, &|it| it["guid"] == guid),
            ["subjects", subject, "versions"] | ["subjects", subject] => {
                Some(self.register(subject, body))
            }
            ["subjects", subject, "versions", version] => find(self, &|it| {
                it["subject"] == subject
                    && (version == "latest" || it["version"].as_u64() == version.parse().ok())
            }),
            _ => return (404, json!({ "error_code": 404, "message": "HTTP 404 Not Found" })),
        };
        found.map_or((404, json!({ "error_code": 40403, "message": "Not found" })), |found| {
            (200, found)
        })
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let mut input = BufReader::new(stream.try_clone()?);
    let lines = input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let lines = Vec::from_iter(lines);
    let header = |name: &str| {
        let headers = lines.iter().filter_map(|line| line.split_once(": "));
        headers
            .into_iter()
            .find(|(other, _)| other.eq_ignore_ascii_case(name))
            .map_or("", |it| it.1)
    };
    let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
    input.read_exact(&mut body)?;
    let Some(path) = lines.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(()) };
    let mut state = state.lock().unwrap();
    state.requests.push(format!("{} {}", lines[0], header("authorization")));
    let (status, body) = state.answer(path, serde_json::from_slice(&body).unwrap_or_default());
    let body = body.to_string();
    write!(
        stream,
        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

impl MockRegistry {
    pub fn new() -> Self {
        let (listener, state) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<State>>::default());
        let (url, served) = (format!("http://{}", listener.local_addr().unwrap()), state.clone());
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|it| drop(serve(it, &served)))
        });
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A client with an empty cache.
    pub fn client(&self) -> SchemaRegistry {
        SchemaRegistry::new(&self.url)
    }
}
