//! An HTTP relay on loopback in front of the test server, which a test can make misbehave.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use super::rig::endpoint;

/// Starts a relay and gives its endpoint. `answer` is given each request's head and a way to pass
/// the request on. Where it answers nothing, the connection breaks.
pub fn relay(
    answer: impl Fn(&str, &dyn Fn() -> Vec<u8>) -> Vec<u8> + Send + Sync + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, answer) = (listener.local_addr().unwrap(), Arc::new(answer));
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let answer = answer.clone();
            std::thread::spawn(move || {
                let (head, body) = request(&client)?;
                client.write_all(&answer(&head, &|| pass_on(&head, &body))).ok()
            });
        }
    });
    format!("http://{address}")
}

fn request(client: &TcpStream) -> Option<(String, Vec<u8>)> {
    let (mut input, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") {
        input.read_line(&mut head).ok().filter(|len| *len > 0)?;
    }
    let len = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; len.unwrap_or(0)];
    input.read_exact(&mut body).ok()?;
    Some((head, body))
}

fn pass_on(head: &str, body: &[u8]) -> Vec<u8> {
    let mut server = TcpStream::connect(endpoint().trim_start_matches("http://")).unwrap();
    let head = format!("{}\r\nconnection: close\r\n\r\n", head.trim_end());
    server.write_all(&[head.as_bytes(), body].concat()).unwrap();
    let mut response = Vec::new();
    server.read_to_end(&mut response).unwrap();
    response
}

pub fn response(status: u16, body: &str) -> Vec<u8> {
    let headers = format!("etag: \"0\"\r\nconnection: close\r\ncontent-length: {}", body.len());
    format!("HTTP/1.1 {status} Status\r\n{headers}\r\n\r\n{body}").into_bytes()
}

pub fn is_completion(head: &str) -> bool {
    head.starts_with("POST") && head.contains("uploadId=")
}

pub fn is_copy(head: &str) -> bool {
    head.contains("x-amz-copy-source: ")
}

/// The value of a header of a request or an answer.
pub fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let mut headers = head.lines().filter_map(|line| line.split_once(": "));
    headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}
