//! Damaged input for what reads a server's answers and a user's URLs. No client is made.

use std::path::Path;

use super::config::Config;
use super::{client, fault, xml};
use crate::fuzz::fuzz_text;

#[test]
fn fuzz_s3_answers() {
    let samples = [
        "<List><Key>a&amp;b&#x1F600;&#10;</Key><Size>1</Size><Key>&lt;é&quot;</Key></List>",
        "GET http://127.0.0.1/a?b=c (403) <Error><Code>AccessDenied</Code>\
         <Message>see http://127.0.0.1/?d</Message><Key>a</Key></Error>",
    ];
    fuzz_text(&samples, |text| {
        let escaped = text.replace('&', "&amp;").replace('<', "&#60;");
        assert_eq!(xml::take_texts(&mut format!("<Key>{escaped}</Key>"), "Key"), [text]);
        let failure = object_store::Error::Generic { store: "S3", source: text.into() };
        fault::explain(&failure, &Config::default());
        let mut left = text.to_owned();
        let keys = xml::take_texts(&mut left, "Key");
        assert_eq!(xml::take_texts(&mut left, "Key"), vec!["-"; keys.len()]);
        !keys.is_empty()
    });
}

#[test]
fn fuzz_s3_urls() {
    fuzz_text(&["s3://bucket", "s3://my-bucket.1/in/day=1/é%20a.csv"], |url| {
        let Ok((bucket, key)) = client::split(Path::new(url)) else { return false };
        let url = url.replace(std::path::MAIN_SEPARATOR, "/");
        assert_eq!(format!("s3://{bucket}/{key}").trim_end_matches('/'), url.trim_end_matches('/'));
        true
    });
}
