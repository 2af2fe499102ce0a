//! HTTPS, through a relay on loopback that has a certificate of its own.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use penstock::ErrorKind::{Io, Query};
use penstock::storage::Store;

use super::rig::{Rig, endpoint, fails};

/// It prints its port, and ends when its input is closed.
const RELAY: &str = r#"
import asyncio, ssl, sys

async def pump(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()

async def serve(reader, writer):
    back, forth = await asyncio.open_connection("127.0.0.1", int(sys.argv[1]))
    await asyncio.gather(pump(reader, forth), pump(back, writer), return_exceptions=True)

async def main():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)

asyncio.run(main())
"#;

#[test]
fn a_server_is_trusted_only_with_its_certificate() {
    let folder = tempfile::tempdir().unwrap();
    let request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=127.0.0.1 \
                   -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem";
    let made = Command::new("openssl").args(request.split(' ')).current_dir(&folder).output();
    assert!(made.unwrap().status.success());
    let mut relay = Command::new("python3");
    relay.args(["-c", RELAY, endpoint().rsplit(':').next().unwrap()]).current_dir(&folder);
    relay.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut relay = relay.spawn().unwrap();
    let port = BufReader::new(relay.stdout.take().unwrap()).lines().next().unwrap().unwrap();

    let rig = Rig::new().with(|s3| s3.endpoint(format!("https://127.0.0.1:{port}")));
    fails(rig.s3.clone().retry_for(Duration::ZERO).get("a"), Io, &["certificate"]);
    let trusting = |file| rig.with(|s3| s3.ca_file(folder.path().join(file)));
    fails(trusting("key.pem").s3.get("a"), Query, &["not a PEM file of certificates"]);
    let rig = trusting("cert.pem");
    rig.feed(0..1);
    rig.copy().unwrap();
    rig.assert_shows(2);
    relay.wait().unwrap();
}
