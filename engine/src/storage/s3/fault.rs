//! What a failed request means, in words that hold no secret.
//!
//! A server's answer can repeat the request, with its session token. So only its code and its
//! message are kept, and the error itself is not kept as a cause.

use object_store::Error as Failure;
use object_store::client::HttpError;
pub(super) use penstock_core::error::refused;
use penstock_core::error::{Error, ErrorKind};

use super::Config;
use super::client::variable;

fn causes(failure: &Failure) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(Some(failure as &dyn std::error::Error), |error| (*error).source())
}

fn element<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// The object or upload does not exist, though its bucket may.
pub(super) fn is_missing(failure: &Failure) -> bool {
    matches!(failure, Failure::NotFound { .. })
        && element(&failure.to_string(), "Code") != Some("NoSuchBucket")
}

/// `object_store` reports two creates that overlap, neither of which need have written, as it does
/// an object that exists.
fn is_conflict(failure: &Failure) -> bool {
    matches!(failure, Failure::AlreadyExists { .. })
        && failure.to_string().contains("status code: 409")
}

pub(super) fn exists(failure: &Failure) -> bool {
    matches!(failure, Failure::AlreadyExists { .. }) && !is_conflict(failure)
}

/// Whether to try again, where `object_store` would not, for fear that the request took effect.
pub(super) fn is_passing(failure: &Failure) -> bool {
    // These have the status of a client's mistake. MinIO gives 499 to what it drops as it stops.
    let text = failure.to_string();
    let was_dropped = text.contains("status code: 499")
        || matches!(element(&text, "Code"), Some("RequestTimeout" | "IncompleteBody"));
    was_dropped || is_conflict(failure) || causes(failure).any(|cause| cause.is::<HttpError>())
}

pub(super) fn explain(failure: &Failure, config: &Config) -> Error {
    let text = failure.to_string();
    let code = element(&text, "Code");
    let mut said = match code {
        Some(code) => format!("{code}: {}", element(&text, "Message").unwrap_or_default()),
        None => {
            let before_body = text.split(['<', '\n']).next().unwrap_or_default();
            let root = causes(failure).last().map(ToString::to_string);
            match root.filter(|root| is_passing(failure) && !before_body.contains(root)) {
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
