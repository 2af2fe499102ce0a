//! Keys that Amazon allows and MinIO does not, which the relay adds to a listing.

use penstock::prelude::*;

use super::relay::{relay, response};
use super::rig::{Rig, read};

/// A rig with `in/a.txt`, and whose listings of `in/` also have the key `in/<name>`, given as XML.
fn with_key(name: &'static str) -> Rig {
    let rig = Rig::new();
    rig.put("in/a.txt", "a\n");
    let folder = rig.url("in/").replace("s3://test/", "");
    let key = format!("{folder}{name}");
    let endpoint = relay(move |head, pass_on| {
        let target = head.split(' ').nth(1).unwrap().replace("%2F", "/");
        let prefix = target.split(['?', '&']).find_map(|part| part.strip_prefix("prefix="));
        let Some((prefix, rest)) = prefix.and_then(|at| Some((at, key.strip_prefix(at)?))) else {
            return pass_on();
        };
        let entry = match rest.split_once('/').filter(|_| target.contains("delimiter=")) {
            Some((part, _)) => {
                format!("<CommonPrefixes><Prefix>{prefix}{part}/</Prefix></CommonPrefixes>")
            }
            None => format!(
                "<Contents><Key>{key}</Key><Size>{}</Size>\
                 <LastModified>2020-01-01T00:00:00.000Z</LastModified></Contents>",
                u8::from(!key.ends_with('/'))
            ),
        };
        let answer = String::from_utf8(pass_on()).unwrap();
        let listed = answer.find("<Contents>").filter(|_| prefix == folder);
        let listed =
            listed.map_or("", |at| &answer[at..answer.find("</ListBucketResult>").unwrap()]);
        response(200, &format!("<ListBucketResult>{listed}{entry}</ListBucketResult>"))
    });
    rig.with(|s3| s3.endpoint(endpoint))
}

#[test]
fn a_key_that_is_no_path_does_no_harm_if_it_is_not_wanted() {
    for name in
        ["/b.log", "x//b.log", "./b.log", "x/../b.log", "b&#x1;.log", "b\n.log", "x//", "x/"]
    {
        let rig = with_key(name);
        for files in [rig.input().glob("*.txt"), rig.input().glob("*.txt").recursive()] {
            assert_eq!(read::<String>(files).unwrap(), ["a"], "{name}");
        }
    }
}

#[track_caller]
fn assert_refused(files: Files, shown: &str) {
    let error = read::<String>(files).unwrap_err().to_string();
    assert!(error.contains(shown) && error.contains("empty part"), "{error}");
}

#[test]
fn a_wanted_key_that_is_no_path_is_refused_by_name() {
    assert_refused(with_key("x//b.txt").input().recursive(), "in/x//b.txt");
    assert_refused(with_key("b&#10;.txt").input(), "in/b\\n.txt");
}

#[test]
fn a_stray_slash_or_dot_does_not_hide_a_key_from_a_pattern() {
    for name in ["/b.txt", "./b.txt"] {
        let rig = with_key(name);
        assert_refused(rig.input(), &format!("in/{name}"));
        assert_refused(rig.input().glob("b*").recursive(), &format!("in/{name}"));
    }
}

#[test]
fn keys_are_listed_as_they_are_over_several_pages() {
    let rig = Rig::new();
    let mut names: Vec<_> = (0..1_001).map(|n| format!("{n:04}")).collect();
    names.extend(["a&amp;b", "c<Key>'\"", "d+%2F é "].map(String::from));
    std::thread::scope(|scope| {
        for names in names.chunks(260) {
            scope.spawn(|| names.iter().for_each(|name| rig.put(&format!("in/{name}"), "")));
        }
    });
    assert_eq!(rig.names("in"), names);
}

#[test]
fn a_sink_minds_only_the_keys_that_look_like_its_own() {
    let copy_into = |rig: Rig| {
        let output = Files::csv(rig.url("in/")).s3(&rig.s3);
        rig.run(Files::text(rig.url("none/")).s3(&rig.s3), output, 1)
    };
    copy_into(with_key("x//b.txt")).unwrap();
    let error = copy_into(with_key("/part-00000007-000-abc.csv")).unwrap_err().to_string();
    assert!(error.contains("in//part-00000007-000-abc.csv"), "{error}");
}
