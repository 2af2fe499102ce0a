//! The answer to each request. None changes anything.

use std::sync::Arc;

use hyper::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS,
};
use hyper::{Method, Request, Response, StatusCode};

use super::address::Hosts;
use super::run_log::RunLog;

const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// Only the page's own script and style run, it talks only to this server, and the browser refuses
/// to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'nonce-NONCE'; style-src 'nonce-NONCE'; \
    connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

const PAGE: &str = concat!(
    include_str!("page/page.html"),
    "<style nonce=\"NONCE\">\n",
    include_str!("page/page.css"),
    "</style>\n<script type=\"module\" nonce=\"NONCE\">\n",
    include_str!("page/text.js"),
    include_str!("page/graph.js"),
    include_str!("page/chart.js"),
    include_str!("page/page.js"),
    "</script>\n",
);

/// What one monitor serves, and to whom.
pub(super) struct Site {
    pub run_log: Arc<RunLog>,
    pub hosts: Hosts,
}

impl Site {
    pub fn answer<B>(&self, request: &Request<B>) -> Response<String> {
        let nonce = uuid::Uuid::new_v4().simple().to_string();
        let (status, kind, body) = match self.content(request, &nonce) {
            Ok((kind, body)) => (StatusCode::OK, kind, body),
            Err((status, reason)) => (status, TEXT, format!("{reason}\n")),
        };
        Response::builder()
            .status(status)
            .header(CONTENT_TYPE, kind)
            .header(CONTENT_SECURITY_POLICY, POLICY.replace("NONCE", &nonce))
            .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
            .header(CACHE_CONTROL, "no-store")
            .header(ALLOW, "GET, HEAD")
            .body(body)
            .expect("the headers are valid")
    }

    /// The content type and the body, or the status and the reason of a refusal.
    fn content<B>(
        &self,
        request: &Request<B>,
        nonce: &str,
    ) -> Result<(&'static str, String), (StatusCode, &'static str)> {
        let mut hosts = request.headers().get_all(HOST).iter();
        if !hosts.all(|host| host.to_str().is_ok_and(|host| self.hosts.allow(host))) {
            let reason = "this monitor is on loopback: ask for it as localhost or 127.0.0.1";
            return Err((StatusCode::FORBIDDEN, reason));
        }
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "the monitor is read-only"));
        }
        match request.uri().path() {
            "/" => Ok(("text/html; charset=utf-8", PAGE.replace("NONCE", nonce))),
            "/metrics" => Ok((PROMETHEUS, self.run_log.prometheus())),
            "/progress" => Ok((JSON, self.run_log.progress())),
            path => (path.strip_prefix("/history/").and_then(|run| self.run_log.history(run)))
                .map(|history| (JSON, history))
                .ok_or((
                    StatusCode::NOT_FOUND,
                    "there is /, /metrics, /progress and /history/RUN_ID",
                )),
        }
    }
}
