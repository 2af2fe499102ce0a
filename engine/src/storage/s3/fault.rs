//! What a failed request means, in words that hold no secret.
//!
//! A server's answer can repeat the request, with its session token. So only its code and its
//! message are kept, and the error itself is not kept as a cause.

use object_store::Error as Failure;
use object_store::client::HttpError;
use penstock_core::error::{Error, ErrorKind, refused};

use super::config::{Config, variable};
use super::xml;

fn causes(failure: &Failure) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(Some(failure as &dyn std::error::Error), |error| (*error).source())
}

/// `object_store` keeps the type that has the status to itself.
pub(super) fn status(failure: &Failure) -> Option<u16> {
    causes(failure).find_map(|cause| {
        let text = cause.to_string();
        text.strip_prefix("Server returned non-2xx status code: ")?.get(..3)?.parse().ok()
    })
}

/// The object or upload does not exist, though its bucket may.
pub(super) fn is_missing(failure: &Failure) -> bool {
    matches!(failure, Failure::NotFound { .. })
        && xml::text(&failure.to_string(), "Code") != Some("NoSuchBucket")
}

/// `object_store` reports two creates that overlap, neither of which need have written, as it does
/// an object that exists.
fn is_conflict(failure: &Failure) -> bool {
    status(failure) == Some(409)
}

pub(super) fn exists(failure: &Failure) -> bool {
    matches!(failure, Failure::AlreadyExists { .. }) && !is_conflict(failure)
}

/// A copy whose answer was a success, and whose target is not there.
#[derive(Debug)]
pub(super) struct NotCopied;

impl std::fmt::Display for NotCopied {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the server confirmed a copy that it has not made")
    }
}

impl std::error::Error for NotCopied {}

/// Whether to try again.
pub(super) fn is_transient(failure: &Failure) -> bool {
    // The two codes have the status of a client's mistake. MinIO gives 499 to what it drops as it
    // stops, and 501 is for what a server cannot do at all.
    matches!(status(failure), Some(408 | 409 | 429 | 499 | 500 | 502..))
        || matches!(
            xml::text(&failure.to_string(), "Code"),
            Some("RequestTimeout" | "IncompleteBody")
        )
        || causes(failure).any(|cause| cause.is::<HttpError>() || cause.is::<NotCopied>())
}

pub(super) fn explain(failure: &Failure, config: &Config) -> Error {
    let text = failure.to_string();
    let code = xml::text(&text, "Code");
    let mut said = match code {
        Some(code) => format!("{code}: {}", xml::text(&text, "Message").unwrap_or_default()),
        None => {
            let before_body = text.split(['<', '\n']).next().unwrap_or_default();
            let root = causes(failure).last().map(ToString::to_string);
            match root.filter(|root| is_transient(failure) && !before_body.contains(root)) {
                Some(root) => format!("{before_body}: {root}"),
                None => before_body.to_owned(),
            }
        }
    };
    // A token is in the URL of a request for credentials.
    while let Some(start) = said.find('?').filter(|at| said[..*at].contains("://")) {
        let end = said[start..].find([' ', ')']).map_or(said.len(), |len| start + len);
        said.replace_range(start..end, "");
    }
    let given = [config.keys.clone().map(|(_, secret)| secret), config.session_token.clone()];
    let inherited = ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(variable);
    for secret in given.into_iter().chain(inherited).flatten() {
        said = said.replace(&secret, "***");
    }
    let is_denied =
        matches!(failure, Failure::PermissionDenied { .. } | Failure::Unauthenticated { .. });
    match code {
        Some("NoSuchBucket") => refused("the bucket does not exist"),
        Some("NoSuchUpload") => {
            Error::new(ErrorKind::Fenced, "its upload was dropped, as a run that takes over does")
        }
        Some("PermanentRedirect" | "AuthorizationHeaderMalformed") => {
            refused(format!("check the region: {said}"))
        }
        _ if text.contains("incorrectly configured region") => {
            refused("the bucket is in another region: set `region`")
        }
        _ if is_denied
            || matches!(
                code,
                Some("AccessDenied" | "InvalidAccessKeyId" | "SignatureDoesNotMatch")
            ) =>
        {
            refused(format!("access is denied; check the keys and what they may do: {said}"))
        }
        _ if matches!(failure, Failure::Precondition { .. }) => Error::new(
            ErrorKind::Io,
            "it was replaced while it was being read: start the query again",
        ),
        _ => Error::new(ErrorKind::Io, said),
    }
}
