//! Connection strings, TLS and passwords.

use std::fmt::Write;
use std::process::Command;
use std::sync::{Arc, Mutex};

use penstock::ErrorKind::Query;
use penstock::Result;
use penstock::connectors::postgres::{Postgres, SslMode};
use penstock::storage::Store;
use tracing::span;

use super::database::{Database, eventually};
use super::rig::{IDS, ITEMS, Rig, fails, items, read};
use crate::servers::setting;

fn is_encrypted(server: Postgres) -> Result<bool> {
    Ok(read(server.query("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"))?[0])
}

/// Puts a rule first in the server's `pg_hba.conf`, and waits until new connections follow it.
pub fn add_rule(db: &Database, rule: &str) {
    let (file, loaded) = (db.sql("SHOW hba_file"), db.sql("SELECT pg_conf_load_time()"));
    std::fs::write(&file, format!("{rule}\n{}", std::fs::read_to_string(&file).unwrap())).unwrap();
    db.sql("SELECT pg_reload_conf()");
    eventually("the reload", || db.sql("SELECT pg_conf_load_time()") != loaded);
}

#[test]
fn each_ssl_mode_checks_what_libpq_checks() {
    let (db, folder) = (Database::new(""), tempfile::tempdir().unwrap());
    let (root, stranger) = (setting("PENSTOCK_TEST_POSTGRES_CERT"), folder.path().join("a b.pem"));
    let mut openssl = Command::new("openssl");
    openssl.args("req -x509 -newkey ed25519 -nodes -subj /CN=other -keyout".split(' '));
    assert!(
        openssl
            .arg(folder.path().join("key"))
            .arg("-out")
            .arg(&stranger)
            .output()
            .unwrap()
            .status
            .success()
    );
    let stranger = stranger.to_str().unwrap();

    // The certificate names 127.0.0.1, and not localhost. `None` is a refusal.
    let cases = [
        ("127.0.0.1", "disable", "", Some(false)),
        ("127.0.0.1", "prefer", "", Some(true)),
        ("localhost", "require", "", Some(true)),
        ("localhost", "require", &root, Some(true)),
        ("127.0.0.1", "require", stranger, None),
        ("localhost", "verify-ca", &root, Some(true)),
        ("127.0.0.1", "verify-ca", stranger, None),
        ("127.0.0.1", "verify-ca", "", None),
        ("127.0.0.1", "verify-full", &root, Some(true)),
        ("localhost", "verify-full", &root, None),
        ("127.0.0.1", "verify-full", stranger, None),
        ("127.0.0.1", "verify-full", "", None),
    ];
    for (host, mode, root, expected) in cases {
        let mut text = format!(
            "host={host} hostaddr=127.0.0.1 port={} user=postgres sslmode = {mode}",
            db.port
        );
        text.extend((!root.is_empty()).then(|| format!(" sslrootcert='{root}'")));
        let outcome = is_encrypted(Postgres::new(&text).unwrap());
        match expected {
            Some(encrypted) => assert_eq!(outcome.unwrap(), encrypted, "{text}"),
            None => drop(fails(outcome, Query, &["certificate"])),
        }
    }
    let by_url = |more: &str| is_encrypted(Postgres::new(&format!("{}?{more}", db.url()))?);
    assert!(
        by_url(&format!(
            "sslmode=verify-full&connect_timeout=9&sslrootcert={}",
            root.replace('/', "%2F")
        ))
        .unwrap()
    );
    fails(by_url("sslrootcert=system"), Query, &["certificate verify failed"]);
    fails(by_url("sslrootcert=system&sslmode=require"), Query, &["needs `sslmode=verify-full`"]);
    fails(by_url("sslmode=require&sslrootcert=absent.pem"), Query, &["cannot read absent.pem"]);
    let verified = db.postgres().ssl_mode(SslMode::VerifyFull);
    assert!(is_encrypted(verified.clone().root_certificate(&root)).unwrap());
    fails(is_encrypted(verified.root_certificate(stranger)), Query, &["certificate verify failed"]);
}

#[test]
fn prefer_falls_back_to_plain_text_and_require_only_on_a_socket() {
    let db = Database::new("");
    add_rule(&db, &format!("hostssl {} all 127.0.0.1/32 reject", db.name));
    assert!(!is_encrypted(db.postgres()).unwrap());
    fails(is_encrypted(db.postgres().ssl_mode(SslMode::Require)), Query, &["pg_hba.conf rejects"]);
    let folder = db.sql("SHOW unix_socket_directories");
    let socket = format!("host={folder} port={} user=postgres sslmode=require", db.port);
    assert!(!is_encrypted(Postgres::new(&socket).unwrap()).unwrap());
}

#[test]
fn a_client_certificate_logs_in() {
    // The server's own certificate serves as the authority and as the client's, whose name it gives.
    let (db, certificate) = (Database::new(""), setting("PENSTOCK_TEST_POSTGRES_CERT"));
    db.sql(r#"CREATE ROLE "127.0.0.1" LOGIN"#);
    db.sql(&format!("ALTER SYSTEM SET ssl_ca_file = '{certificate}'"));
    add_rule(&db, r#"hostssl all "127.0.0.1" 127.0.0.1/32 cert"#);
    let url = format!("{}?sslmode=require", db.url_as("127.0.0.1"));
    fails(is_encrypted(Postgres::new(&url).unwrap()), Query, &["valid client certificate"]);
    let url = format!("{url}&sslcert={certificate}&sslkey={}", db.sql("SHOW ssl_key_file"));
    assert!(is_encrypted(Postgres::new(&url).unwrap()).unwrap());
}

/// Keeps the text of every event.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<String>>);

impl tracing::Subscriber for Log {
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }

    fn event(&self, event: &tracing::Event<'_>) {
        event.record(&mut |_: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            writeln!(self.0.lock().unwrap(), "{value:?}").unwrap();
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn a_password_logs_in_and_is_shown_nowhere() {
    let (db, log) = (Database::new(ITEMS), Log::default());
    let _logging = tracing::subscriber::set_default(log.clone());
    let user = &db.name;
    db.sql(&format!("CREATE ROLE {user} LOGIN SUPERUSER PASSWORD 'hunter2@/'"));
    add_rule(&db, &format!("host all {user} 127.0.0.1/32 scram-sha-256"));
    let url = db.url_as(&format!("{user}:hunter2%40%2F"));
    let (server, rig) = (Postgres::new(&url).unwrap(), Rig::new());
    let bare = Postgres::new(&db.url_as(user)).unwrap();
    fails(is_encrypted(bare.clone()), Query, &["password missing"]);
    assert!(is_encrypted(bare.password("hunter2@/")).unwrap());

    let query = rig.start(server.append("items")).unwrap();
    rig.feed(&query, items([1])).unwrap();
    assert_eq!(db.sql(IDS), "1");
    let reader = rig.session.read().format("postgres").option("url", &url).option("table", "items");
    let mut shown =
        format!("{server:?} {:?} {:?} {reader:?}", server.append("t"), server.table("t"));
    shown += &reader.load::<penstock::Row>().unwrap().explain();
    shown += &format!("{} {:?}", query.explain(), query.recent_progress());
    db.sql(&format!(
        "ALTER ROLE {user} PASSWORD 'another'; COMMIT; \
         SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE usename = '{user}'"
    ));
    shown += &fails(rig.feed(&query, items([2])), Query, &["password authentication failed"]);
    for folder in ["commits", "outbox"] {
        for name in rig.store.list(folder).unwrap() {
            shown += &String::from_utf8_lossy(
                &rig.store.get(&format!("{folder}/{name}")).unwrap().unwrap(),
            );
        }
    }
    shown += &String::from_utf8_lossy(&rig.store.get("metadata").unwrap().unwrap());
    assert!(log.0.lock().unwrap().contains("password authentication failed"));
    shown += &log.0.lock().unwrap();
    assert!(shown.contains(&format!("postgres(items at 127.0.0.1:{}/{user})", db.port)), "{shown}");
    assert!(!shown.contains("hunter"), "{shown}");
}

#[test]
fn a_mistyped_connection_string_is_explained_without_being_quoted() {
    let cases = [
        ("postgres://app:a@hunter2@localhost/db", "%40"),
        ("postgres://localhost:5432/db?password=a@hunter2", "%40"),
        ("postgres://app:hunter2/db", "`port`"),
        ("postgres://localhost/db?password=a&hunter2", "unknown or has no value"),
        ("postgres://localhost/db?sslmode=hunter2", "verify-full"),
        ("postgres://app:hunter2@/db", "no host"),
        ("mysql://app:hunter2@localhost/db?a=b", "expected `postgres://"),
        ("host=localhost password=a hunter=2", "unknown or has no value"),
        ("host=localhost password='hunter2", "not closed"),
        ("host=localhost sslpassword=hunter2", "`sslpassword` is not supported"),
    ];
    for (text, part) in cases {
        assert!(!fails(Postgres::new(text), Query, &[part]).contains("hunter"), "{text}");
    }
}
