//! Where settings come from, what is said of wrong ones, and what is never said.

use std::process::Command;

use penstock::ErrorKind::Query;
use penstock::prelude::*;
use penstock::storage::{S3, Store};

use super::relay::{relay, response};
use super::rig::{Rig, endpoint, fails, session};

#[test]
fn formats_by_name_take_the_sessions_options_or_their_own_and_keep_them_secret() {
    let (rig, session) = (Rig::new(), session(1));
    rig.put("in/a", "one\n");
    let reader = || session.read_stream().format("text").option("path", rig.url("in/"));
    let start = |lines: Dataset<String>| {
        let writer = lines.write_stream().format("text").option("path", rig.url("out/"));
        writer.checkpoint_location(rig.url("checkpoint")).trigger(Trigger::available_now()).start()
    };
    let wrong = reader().option("accessKeyId", "testkey").option("secretAccessKey", "hunter2");
    let mut said = format!("{wrong:?}");
    said += &fails(start(wrong.load().unwrap()), Query, &["access is denied", &rig.url("in")]);
    let half = reader().option("access_key_id", "other").load().unwrap();
    fails(start(half), Query, &["must be set together"]);

    let query = start(reader().load().unwrap()).unwrap();
    query.await_termination().unwrap();
    assert_eq!(rig.text(&format!("out/{}", rig.names("out")[0])), "one\n");
    let commit = rig.text(&format!("checkpoint/commits/{}", rig.names("checkpoint/commits")[0]));
    said += &format!("{commit} {} {:?}", query.explain(), query.recent_progress());
    said += &format!("{query:?} {session:?} {:?} {:?}", rig.s3, rig.input());
    assert!(said.contains(&rig.url("out")));
    assert!(!said.contains("testsecret") && !said.contains("hunter2"), "{said}");
}

#[test]
fn an_answer_that_repeats_the_request_gives_no_token_away() {
    let echo = relay(|head, _| {
        let message = "<Code>InvalidToken</Code><Message>hunter2 is wrong</Message>";
        response(
            403,
            &format!("<Error>{message}<CanonicalRequest>{head}</CanonicalRequest></Error>"),
        )
    });
    let error = Rig::new().s3.endpoint(echo).session_token("hunter2").get("a").unwrap_err();
    assert!(error.to_string().ends_with("InvalidToken: *** is wrong"), "{error}");
    assert!(error.cause().is_none());
}

#[test]
fn wrong_settings_fail_the_start_by_name() {
    let rig = Rig::new();
    let wrong = rig.with(|s3| s3.keys("nobody", "hunter2"));
    fails(wrong.copy(), Query, &["access is denied", "InvalidAccessKeyId"]);
    let absent = Rig::at("s3://absent/job".into());
    fails(absent.copy(), Query, &["s3://absent/job/checkpoint", "bucket does not exist"]);
    for (input, output) in [(absent.input(), rig.output()), (rig.input(), absent.output())] {
        fails(
            rig.start(input, output, 1, false),
            Query,
            &["s3://absent/", "bucket does not exist"],
        );
    }
    let s3 = || rig.s3.clone();
    for (s3, words) in [
        (s3().at("s3://key:hunter2@test/a"), "an S3 URL is s3://bucket/prefix"),
        (s3().at("s3://test/a/../b"), "no valid key"),
        (s3().endpoint("http://key:hunter2@127.0.0.1:1"), "no user, password or query"),
        (s3().endpoint("127.0.0.1:1"), "like https://host:port"),
        (s3().keys("testkey\n", "hunter2"), "line break"),
        (s3().region("eu west"), "not the name of an S3 region"),
        (s3().virtual_hosted(), "needs an endpoint with a name"),
    ] {
        let said = fails(s3.get("a"), Query, &[words]) + &format!("{s3:?}");
        assert!(!said.contains("hunter2"), "{said}");
    }
    let misspelled = Session::builder().format_option("s3", "endpont", "x").build().unwrap();
    let opened = penstock::inspect::Checkpoint::open(&misspelled, "s3://");
    fails(opened, Query, &["unknown option `endpont`"]);
}

#[test]
fn the_environment_gives_settings_and_without_credentials_nothing_is_asked() {
    const ROOT: &str = "PENSTOCK_TEST_S3_ROOT";
    if let Ok(root) = std::env::var(ROOT) {
        let written = S3::new(root).put_if_absent("a", &[b"written"]);
        return println!("{written:?}");
    }
    let rig = Rig::new();
    let child = |keys: &[(&str, &str)]| {
        let name = "the_environment_gives_settings_and_without_credentials_nothing_is_asked";
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--nocapture", "--exact", &format!("s3::settings::{name}")]).env_clear();
        child.env(ROOT, &rig.root).env("AWS_ENDPOINT_URL", endpoint()).envs(keys.iter().copied());
        String::from_utf8(child.output().unwrap().stdout).unwrap()
    };
    // Both refusals come before a client is made.
    assert!(child(&[]).contains("there are no S3 credentials"));
    let keys = [("AWS_ACCESS_KEY_ID", "testkey"), ("AWS_SECRET_ACCESS_KEY", "testsecret")];
    assert!(child(&keys[..1]).contains("must be set together"));
    assert!(child(&keys).contains("Ok(true)"));
    assert_eq!(rig.text("a"), "written");
}
