//! TLS, SCRAM, OAuth, and the least ACLs that `docs/kafka.md` gives.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::Engine;
use penstock::connectors::kafka::Kafka;
use penstock::prelude::*;
use penstock::{ErrorKind, Result};

use super::brokers;
use super::rig::*;
use super::sink::Writing;

fn over(listener: &str) -> Kafka {
    let kafka = Kafka::new(brokers::listener(listener)).retry_for(PATIENCE);
    kafka.set("ssl.ca.location", brokers::path("cert.pem").display())
}

fn with_scram(password: &str) -> Kafka {
    let kafka = over("sasl").set("security.protocol", "SASL_SSL");
    kafka
        .set("sasl.mechanism", "SCRAM-SHA-256")
        .set("sasl.username", "app")
        .set("sasl.password", password)
}

/// Grants a right on the resources whose names start with these words.
fn allow(user: &str, right: &str, resources: &[&str]) {
    let user = format!("User:{user}");
    let rule = ["--add", "--allow-principal", &user, "--operation", right];
    brokers::tool(
        "AclCommand",
        &[&rule, &["--resource-pattern-type", "prefixed"][..], resources].concat(),
    );
}

fn assert_lacks<T>(started: Result<T>, says: &str) {
    assert_error(started, ErrorKind::Query, &[&format!("lacks the right {says}")]);
}

#[test]
fn a_source_names_each_right_that_it_lacks_at_the_start() {
    let (topic, copier, group) = (Topic::new("guarded", 2), Copier::new(), unique("lag"));
    topic.add(0, [1]);
    let source = || with_scram("app-secret").subscribe([&topic.name]);
    let start = |source| copier.start(source, Reading::Batches);
    assert_lacks(start(source()), &format!("DESCRIBE on the topic `{}`", topic.name));
    allow("app", "Describe", &["--topic", &topic.name]);
    assert_lacks(start(source()), &format!("READ on the topic `{}`", topic.name));
    allow("app", "Read", &["--topic", &topic.name]);
    for (reading, number) in READINGS.into_iter().zip(2..) {
        let query = copier.start(source(), reading).unwrap();
        topic.add(1, [number]);
        copier.expect(&query, 1..=number);
        query.process_all_available().unwrap();
        query.stop().unwrap();
    }
    assert_lacks(start(source().report_to_group(&group)), &format!("READ on the group `{group}`"));
    allow("app", "Read", &["--group", &group]);
    copier.run(source().report_to_group(&group)).unwrap();

    let wrong =
        start(with_scram("not-the-secret").subscribe([&topic.name])).unwrap_err().to_string();
    assert!(
        wrong.contains("Authentication failed") && !wrong.contains("not-the-secret"),
        "{wrong}"
    );
}

#[test]
fn a_sink_names_each_right_that_it_lacks_at_the_start() {
    let (topic, prefix, writing) = (Topic::new("guarded", 1), unique("team"), Writing::of([1]));
    let (user, anonymous) = ("CN=127.0.0.1", over("tls").set("security.protocol", "SSL"));
    let kafka =
        anonymous.clone().set("ssl.certificate.location", brokers::path("cert.pem").display());
    let kafka =
        kafka.set("ssl.key.location", brokers::path("key.pem").display()).id_prefix(&prefix);
    let sink = || kafka.sink(&topic.name);
    assert_error(writing.start(anonymous.sink(&topic.name)), ErrorKind::Query, &["certificate"]);

    allow(user, "Describe", &["--topic", &topic.name]);
    for sink in [sink(), sink().immediate()] {
        assert_lacks(writing.start(sink), &format!("WRITE on the topic `{}`", topic.name));
    }
    allow(user, "Write", &["--topic", &topic.name]);
    Writing::of([0]).run(sink().immediate()).unwrap();
    assert_lacks(
        Writing::of([]).start(sink()),
        &format!("WRITE on the transactional id `{prefix}-"),
    );
    allow(user, "Write", &["--transactional-id", &prefix]);
    assert_lacks(writing.start(sink()), &format!("READ on the group `{prefix}-"));
    allow(user, "Read", &["--group", &prefix]);
    assert_lacks(writing.start(sink()), &format!("READ on the topic `{}`", topic.name));
    allow(user, "Read", &["--topic", &topic.name]);
    writing.run(sink()).unwrap();
    assert_eq!(topic.values::<i64>(), [0, 1]);
}

/// Brokers that are set up for tests take a token without a signature.
fn token_of(user: &str, expiry: Timestamp) -> String {
    let claims = serde_json::json!({ "sub": user, "iat": Timestamp::now().as_secs() - 5, "exp": expiry.as_secs() });
    let part = |json: &str| base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(json);
    format!("{}.{}.", part(r#"{"alg":"none"}"#), part(&claims.to_string()))
}

#[test]
fn oauth_tokens_are_renewed_and_batches_fit_a_limit_that_may_not_be_seen() {
    let name = unique("oauth");
    let (input, output) =
        (Topic::new(&name, 1), Topic::with(&name, &[("max.message.bytes", "20000")]));
    allow(&name, "Read", &["--topic", &name, "--group", &name]);
    allow(&name, "Write", &["--topic", &name, "--transactional-id", &name]);
    let (user, calls) = (name.clone(), Arc::new(AtomicUsize::new(0)));
    let counted = calls.clone();
    let kafka = over("sasl").id_prefix(&name).oauth_token(move || {
        counted.fetch_add(1, Ordering::Relaxed);
        let expiry = Timestamp::from_secs(Timestamp::now().as_secs() + 4);
        Ok((token_of(&user, expiry), expiry))
    });
    let (copier, writing) = (Copier::new(), Writing::of([]));
    let reader = copier.start(kafka.subscribe([&input.name]), Reading::Batches).unwrap();
    let writer = writing.start(kafka.sink(&output.name)).unwrap();
    let at_start = calls.load(Ordering::Relaxed);
    std::thread::sleep(secs(6));
    input.add(0, [1]);
    copier.expect(&reader, [1]);
    writing.input.add(0..20_000);
    writer.process_all_available().unwrap();
    Writing::of(20_000..40_000).run(kafka.sink(&output.name).immediate()).unwrap();
    assert!(output.values::<i64>() == Vec::from_iter(0..40_000));
    assert!(calls.load(Ordering::Relaxed) > at_start + 3);

    let failing = over("sasl").oauth_token(|| Err("the vault is sealed".into()));
    assert_error(
        Copier::new().run(failing.subscribe([&input.name])),
        ErrorKind::Query,
        &["the vault is sealed"],
    );
}
