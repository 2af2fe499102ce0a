//! Headless Chromium, driven through its DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

/// Chromium speaks on descriptors 3 and 4.
const LAUNCH: &str = "exec chromium --headless --remote-debugging-pipe --disable-gpu --disable-quic \
    --no-first-run --disable-background-networking --disable-component-update --disable-sync \
    \"$@\" 3<&0 4>&1 </dev/null >/dev/null 2>&1";

pub struct Browser {
    child: Child,
    answers: BufReader<ChildStdout>,
    tab: Option<Value>,
    /// Each exception, and each complaint of the browser's, such as a breach of the page's policy.
    pub complaints: Vec<Value>,
    _profile: TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let as_root = profile.path().metadata().unwrap().uid() == 0;
        let mut child = Command::new("sh")
            .args(["-c", LAUNCH, "sh", &format!("--user-data-dir={}", profile.path().display())])
            .args(as_root.then_some("--no-sandbox"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut browser = Self { child, answers, tab: None, complaints: vec![], _profile: profile };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        browser.tab = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        browser.call("Page.navigate", json!({ "url": url }));
        browser
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({ "id": 1, "method": method, "params": params });
        if let Some(tab) = &self.tab {
            request["sessionId"] = tab.clone();
        }
        self.child.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut message = Vec::new();
            self.answers.read_until(0, &mut message).unwrap();
            assert_eq!(message.pop(), Some(0), "Chromium has ended, or is not on the PATH");
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            match message["method"].as_str() {
                Some("Runtime.exceptionThrown" | "Log.entryAdded") => self.complaints.push(message),
                Some(_) => {}
                None if message["error"].is_null() => return message["result"].take(),
                None => panic!("{method}: {message}"),
            }
        }
    }

    /// The value of a JavaScript expression, in which `all(selector)` gives an array of elements.
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let expression = format!("(all => {expression})(it => [...document.querySelectorAll(it)])");
        let params =
            json!({ "expression": expression, "awaitPromise": true, "returnByValue": true });
        let mut answer = self.call("Runtime.evaluate", params);
        assert!(answer["exceptionDetails"].is_null(), "{answer}");
        answer["result"]["value"].take()
    }

    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let texts = self.evaluate(&format!("all({}).map(it => it.textContent)", json!(selector)));
        serde_json::from_value(texts).unwrap()
    }

    /// Waits until an element that `selector` finds has `words` in its text.
    #[track_caller]
    pub fn await_text(&mut self, selector: &str, words: &str) {
        let found = self.evaluate(&format!(
            "new Promise(done => {{
                const look = () => all({}).some(it => it.textContent.includes({})) && done(true);
                const changes = {{ subtree: true, childList: true, characterData: true }};
                new MutationObserver(look).observe(document, changes);
                setTimeout(done, 60000, false);
                look();
            }})",
            json!(selector),
            json!(words)
        ));
        assert!(found == true, "no {words} in {:?}: {:?}", self.texts(selector), self.complaints);
    }
}

impl Drop for Browser {
    /// Chromium ends when its pipe is closed, which `wait` does.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
