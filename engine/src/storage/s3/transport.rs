//! Stands between `object_store` and the network, and mends the answers that it would misread.
//!
//! - S3 answers a copy or a completion with the status 200 before it knows the outcome, which is in
//!   the body. `object_store` looks there for two words, so it misses other errors, and takes a key
//!   with one of those words for an error.
//! - It fails a whole listing on one key that is no valid path, and trims the slashes of others. So
//!   the keys are taken out of the answer, and reach the caller as [`Listed`].

use futures::future::BoxFuture;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService,
};
use reqwest::{Method, StatusCode};

use super::xml;

/// Marks the request for a listing, in its extensions.
#[derive(Clone)]
pub(super) struct Listing;

/// What a page of a listing names, in its order.
#[derive(Clone, Default)]
pub(super) struct Listed {
    pub keys: Vec<String>,
    pub prefixes: Vec<String>,
}

/// Clones share their connections.
#[derive(Clone, Debug)]
pub(super) struct Transport(pub HttpClient);

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

impl HttpService for Transport {
    fn call<'own: 'call, 'call>(
        &'own self,
        request: HttpRequest,
    ) -> BoxFuture<'call, Result<HttpResponse, HttpError>> {
        Box::pin(self.send(request))
    }
}

impl Transport {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = request.extensions().get::<Listing>().is_some();
        let is_completion = request.method() == Method::POST
            && request.uri().query().is_some_and(|query| query.starts_with("uploadId="));
        let is_copy = request.headers().contains_key("x-amz-copy-source");
        let response = self.0.execute(request).await?;
        if !response.status().is_success() || !(is_listing || is_completion || is_copy) {
            return Ok(response);
        }
        let (mut parts, body) = response.into_parts();
        let mut body = String::from_utf8_lossy(&body.bytes().await?).into_owned();
        if is_listing {
            let keys = xml::take_texts(&mut body, "Key");
            let prefixes = xml::take_texts(&mut body, "Prefix");
            parts.extensions.insert(Listed { keys, prefixes });
        } else if body.contains("<ETag>") && !body.contains("<Error") {
            // The words can only be part of a name, and nothing reads the names in this answer.
            body = body.replace("InternalError", "-").replace("SlowDown", "-");
        } else {
            parts.status = status_of(xml::text(&body, "Code"));
        }
        Ok(HttpResponse::from_parts(parts, body.into()))
    }
}

/// The status that an error has where it comes in time. An answer that was cut short has no code.
fn status_of(code: Option<&str>) -> StatusCode {
    match code {
        Some("NoSuchUpload" | "NoSuchKey" | "NoSuchBucket") => StatusCode::NOT_FOUND,
        Some("AccessDenied") => StatusCode::FORBIDDEN,
        Some("PreconditionFailed") => StatusCode::PRECONDITION_FAILED,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
