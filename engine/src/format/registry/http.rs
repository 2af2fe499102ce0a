//! Requests to a registry. An outage is retried, and is never blamed on a row.

use std::pin::pin;
use std::time::{Duration, Instant};

use penstock_core::error::{Error, ErrorKind, Result, refused};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Certificate, Client, Identity, Url};
use serde_json::Value;

use crate::io::on_network;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const MAX_ANSWER_BYTES: usize = 16 << 20;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a wait looks whether the query is stopping. Pauses between tries grow from this to a second.
const TICK: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(super) enum Credentials {
    Basic(String, String),
    Bearer(String),
}

/// It has no `Debug`, since it may hold secrets.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub url: String,
    pub credentials: Option<Credentials>,
    /// PEM text: authorities to trust, and a certificate with its key.
    pub authorities: Option<String>,
    pub identity: Option<(String, String)>,
}

/// How long to wait for a registry that does not answer.
pub(super) struct Patience<'a> {
    pub limit: Duration,
    pub is_stopping: &'a dyn Fn() -> bool,
}

/// What a registry has said.
pub(super) struct Answer {
    pub status: u16,
    pub body: Value,
}

impl Endpoint {
    /// The URL without a password that may be in it.
    pub fn shown(&self) -> &str {
        self.url.rsplit('@').next().unwrap_or_default()
    }

    /// Refuses settings that cannot work.
    pub fn check(&self) -> Result<()> {
        self.url_of(&[])?;
        self.certificates().map(drop)
    }

    /// Each part of `path` stays one part, whatever is in it.
    fn url_of(&self, path: &[&str]) -> Result<Url> {
        let wrong =
            || refused(format!("the schema registry `{}` is no http or https URL", self.shown()));
        let url =
            Url::parse(&self.url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let mut url = url.ok_or_else(wrong)?;
        if let Some(part) = path.iter().find(|part| ["", ".", ".."].contains(part)) {
            return Err(refused(format!("{part:?} cannot be a schema registry's subject")));
        }
        url.path_segments_mut().map_err(|()| wrong())?.pop_if_empty().extend(path);
        Ok(url)
    }

    fn certificates(&self) -> Result<(Vec<Certificate>, Option<Identity>)> {
        let wrong = |what| refused(format!("the schema registry's {what} is not valid PEM text"));
        let authorities = self.authorities.as_ref().map(|pem| {
            let all = Certificate::from_pem_bundle(pem.as_bytes()).ok();
            all.filter(|all| !all.is_empty()).ok_or_else(|| wrong("`root_certificate`"))
        });
        let identity = self.identity.as_ref().map(|(certificate, key)| {
            Identity::from_pkcs8_pem(certificate.as_bytes(), key.as_bytes())
                .map_err(|_| wrong("`client_certificate` or its PKCS #8 key"))
        });
        Ok((authorities.transpose()?.unwrap_or_default(), identity.transpose()?))
    }

    /// Posts `body`, or without one gets `path`, until there is an answer that another try would not change.
    pub fn ask(
        &self,
        path: &[&str],
        body: Option<&Value>,
        patience: &Patience<'_>,
    ) -> Result<Answer> {
        let (url, since, mut pause) = (self.url_of(path)?, Instant::now(), TICK);
        loop {
            let request = self.request(url.clone(), body.map(Value::to_string))?;
            let why = match on_network(self.unless_stopping(request, patience))?? {
                Ok(Answer { status: status @ (408 | 429 | 500..), body }) => {
                    format!("it answered {status} {}", body["message"].as_str().unwrap_or_default())
                }
                Ok(answer) => return Ok(answer),
                Err(why) => why,
            };
            let (registry, waited) = (self.shown(), since.elapsed());
            if waited >= patience.limit {
                let message =
                    format!("gave up on the schema registry {registry} after {waited:.0?}: {why}");
                return Err(Error::new(ErrorKind::Io, message));
            } else if pause == TICK {
                let limit = patience.limit;
                tracing::warn!(
                    "retrying the schema registry {registry} for up to {limit:?}: {why}"
                );
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_secs(1));
        }
    }

    async fn unless_stopping<T>(
        &self,
        request: impl Future<Output = T>,
        patience: &Patience<'_>,
    ) -> Result<T> {
        let mut request = pin!(request);
        while !(patience.is_stopping)() {
            if let Ok(answer) = tokio::time::timeout(TICK, &mut request).await {
                return Ok(answer);
            }
        }
        let message = format!("stopped while waiting for the schema registry {}", self.shown());
        Err(Error::new(ErrorKind::Stopped, message))
    }

    /// One try, which gives an answer or says why there is none.
    fn request(
        &self,
        url: Url,
        body: Option<String>,
    ) -> Result<impl Future<Output = Result<Answer, String>>> {
        let ((authorities, identity), credentials) =
            (self.certificates()?, self.credentials.clone());
        Ok(async move {
            let mut client =
                Client::builder().timeout(REQUEST_TIMEOUT).tls_certs_merge(authorities);
            if let Some(identity) = identity {
                client = client.identity(identity);
            }
            let client =
                client.redirect(reqwest::redirect::Policy::none()).build().map_err(causes)?;
            let request = match body {
                Some(body) => client.post(url).header(CONTENT_TYPE, MEDIA_TYPE).body(body),
                None => client.get(url),
            };
            let request = match credentials {
                Some(Credentials::Basic(user, password)) => {
                    request.basic_auth(user, Some(password))
                }
                Some(Credentials::Bearer(token)) => request.bearer_auth(token),
                None => request,
            };
            let mut response = request.header(ACCEPT, MEDIA_TYPE).send().await.map_err(causes)?;
            let mut bytes = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(causes)? {
                bytes.extend_from_slice(&chunk);
                if bytes.len() > MAX_ANSWER_BYTES {
                    return Err(format!("its answer is over {} MiB", MAX_ANSWER_BYTES >> 20));
                }
            }
            let body = serde_json::from_slice(&bytes).unwrap_or_default();
            Ok(Answer { status: response.status().as_u16(), body })
        })
    }
}

/// The error and its causes, without the URL.
fn causes(error: reqwest::Error) -> String {
    let error: &dyn std::error::Error = &error.without_url();
    let all = std::iter::successors(Some(error), |error| error.source());
    Vec::from_iter(all.map(ToString::to_string)).join(": ")
}
