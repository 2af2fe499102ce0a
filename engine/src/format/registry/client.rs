//! What is asked of a registry, and the cache of its answers.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use penstock_core::error::{Error, ErrorKind, Result, refused};
use penstock_core::time::mins;
use serde_json::{Value, json};

use super::http::{Answer, Credentials, Endpoint, Patience};
use crate::format::codec::RowError;

/// The longest that a sink waits for a registry which has never answered, as when a query starts.
const FIRST_CONTACT_LIMIT: Duration = Duration::from_secs(30);
/// A registry with several servers may take this long to know a new schema on all of them.
const PROPAGATION: Duration = Duration::from_secs(1);
/// For this long after an id has turned out to be unknown, that is believed.
const ABSENCE_LASTS: Duration = Duration::from_secs(10);
/// The registry's own code for an unknown schema. Any other 404 comes from a wrong URL.
const SCHEMA_NOT_FOUND: u64 = 40403;
const MAX_REFERENCES: usize = 1000;

/// A schema registry with Confluent's API. It needs the cargo feature `schema-registry`.
///
/// Its [formats](Self::format) read and write messages that name their schema. Schemas are cached
/// for as long as it or a clone of it lives. Its credentials stay out of errors, logs and `Debug`.
///
/// ```
/// use penstock::format::{Json, SchemaRegistry};
///
/// let registry = SchemaRegistry::new("https://registry.example").basic_auth("billing", "hunter2");
/// let format = registry.format(Json);
/// assert!(!format!("{format:?}").contains("hunter2"));
/// ```
#[derive(Clone)]
#[must_use]
pub struct SchemaRegistry {
    pub(super) endpoint: Endpoint,
    retry_for: Duration,
    /// It is locked during a request, so that all the workers make only one.
    cache: Arc<Mutex<Cache>>,
}

#[derive(Default)]
struct Cache {
    by_id: HashMap<SchemaId, Arc<Stored>>,
    unknown: HashMap<SchemaId, Instant>,
    /// By a subject and the text that has been registered there, or with none its latest version.
    by_subject: HashMap<(String, Option<String>), (u32, Arc<Stored>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum SchemaId {
    Number(u32),
    Guid(uuid::Uuid),
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(id) => id.fmt(f),
            Self::Guid(id) => id.fmt(f),
        }
    }
}

/// A schema as the registry has it.
pub(super) struct Stored {
    /// `AVRO`, `JSON` or `PROTOBUF`.
    pub kind: String,
    /// Its text, after those of the Avro schemas that it refers to.
    pub texts: Vec<String>,
}

impl SchemaRegistry {
    /// The registry at this `http` or `https` URL. Nothing is sent until a schema is needed.
    pub fn new(url: impl Into<String>) -> Self {
        let endpoint =
            Endpoint { url: url.into(), credentials: None, authorities: None, identity: None };
        Self { endpoint, retry_for: mins(10), cache: Arc::default() }
    }

    /// Signs in with a name and a password, or an API key and its secret.
    pub fn basic_auth(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.endpoint.credentials = Some(Credentials::Basic(user.into(), password.into()));
        self
    }

    /// Signs in with a token.
    pub fn bearer_token(mut self, token: impl Into<String>) -> Self {
        self.endpoint.credentials = Some(Credentials::Bearer(token.into()));
        self
    }

    /// Also trusts these authorities, given as PEM text.
    pub fn root_certificate(mut self, pem: impl Into<String>) -> Self {
        self.endpoint.authorities = Some(pem.into());
        self
    }

    /// Shows this certificate to the registry. Both are PEM text, and the key is PKCS #8.
    pub fn client_certificate(mut self, pem: impl Into<String>, key: impl Into<String>) -> Self {
        self.endpoint.identity = Some((pem.into(), key.into()));
        self
    }

    /// How long an outage is retried before the query fails. The default is 10 minutes. A sink waits
    /// 30 seconds at most for its first answer.
    pub fn retry_for(self, limit: Duration) -> Self {
        Self { retry_for: limit, ..self }
    }

    /// The schema that a message names. An id that the registry does not know makes a bad row.
    pub(super) fn schema(
        &self,
        id: SchemaId,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<Arc<Stored>, RowError> {
        let Cache { by_id, unknown, .. } = &mut *self.cache.lock();
        if let Some(stored) = by_id.get(&id) {
            return Ok(stored.clone());
        }
        unknown.retain(|_, found| found.elapsed() < ABSENCE_LASTS);
        let (patience, since) = (Patience { limit: self.retry_for, is_stopping }, Instant::now());
        let kind = if matches!(id, SchemaId::Number(_)) { "ids" } else { "guids" };
        while !unknown.contains_key(&id) {
            let mut answer =
                self.endpoint.ask(&["schemas", kind, &id.to_string()], None, &patience)?;
            if kind == "guids" && answer.status == 404 {
                // An older registry knows no GUIDs, and answers as to a wrong URL. No schema has the id 0.
                answer = self.endpoint.ask(&["schemas", "ids", "0"], None, &patience)?;
            }
            if answer.body["error_code"] != SCHEMA_NOT_FOUND {
                let body = self.granted(answer, format_args!("give the schema {id}"))?;
                return Ok(by_id
                    .entry(id)
                    .insert_entry(self.stored(&body, &patience)?)
                    .get()
                    .clone());
            } else if unknown.is_empty() && since.elapsed() < PROPAGATION {
                // A flood of wrong ids waits only once.
                std::thread::sleep(PROPAGATION / 4);
            } else {
                unknown.insert(id, Instant::now());
            }
        }
        Err(RowError::bad(format_args!("the schema registry has no schema {id}")))
    }

    /// Registers `text` under a subject, or without one takes the subject's latest version.
    pub(super) fn for_writing(
        &self,
        subject: &str,
        kind: &str,
        text: Option<String>,
        is_stopping: &dyn Fn() -> bool,
    ) -> Result<(u32, Arc<Stored>)> {
        let Cache { by_id, by_subject, .. } = &mut *self.cache.lock();
        let key = (subject.to_owned(), text);
        if let Some(known) = by_subject.get(&key) {
            return Ok(known.clone());
        }
        let is_first = by_id.is_empty() && by_subject.is_empty();
        let limit = if is_first { self.retry_for.min(FIRST_CONTACT_LIMIT) } else { self.retry_for };
        let patience = Patience { limit, is_stopping };
        let (body, stored) = match &key.1 {
            Some(text) => {
                let request = json!({ "schemaType": kind, "schema": text });
                let answer = self.endpoint.ask(
                    &["subjects", subject, "versions"],
                    Some(&request),
                    &patience,
                )?;
                let body =
                    self.granted(answer, format_args!("register a schema under `{subject}`"))?;
                (body, self.stored(&request, &patience)?)
            }
            None => {
                let body = self.version(subject, "latest", &patience)?;
                (body.clone(), self.stored(&body, &patience)?)
            }
        };
        let id =
            body["id"].as_u64().and_then(|id| id.try_into().ok()).ok_or_else(|| self.garbled())?;
        Ok(by_subject.entry(key).or_insert((id, stored)).clone())
    }

    fn version(&self, subject: &str, version: &str, patience: &Patience<'_>) -> Result<Value> {
        let answer =
            self.endpoint.ask(&["subjects", subject, "versions", version], None, patience)?;
        self.granted(answer, format_args!("give the version `{version}` of `{subject}`"))
    }

    fn stored(&self, body: &Value, patience: &Patience<'_>) -> Result<Arc<Stored>> {
        let (kind, mut texts) =
            (body["schemaType"].as_str().unwrap_or("AVRO").to_owned(), Vec::new());
        // Only Avro needs the types that a schema refers to.
        let mut seen = (kind == "AVRO").then(HashSet::new);
        self.add_texts(body, &mut texts, &mut seen, patience)?;
        Ok(Arc::new(Stored { kind, texts }))
    }

    fn add_texts(
        &self,
        body: &Value,
        texts: &mut Vec<String>,
        seen: &mut Option<HashSet<(String, String)>>,
        patience: &Patience<'_>,
    ) -> Result<()> {
        for reference in body["references"].as_array().into_iter().flatten() {
            let subject = reference["subject"].as_str().ok_or_else(|| self.garbled())?;
            let version = reference["version"].to_string();
            if seen.as_ref().is_some_and(|seen| seen.len() == MAX_REFERENCES) {
                return Err(refused(format!("a schema refers to over {MAX_REFERENCES} others")));
            } else if seen
                .as_mut()
                .is_some_and(|seen| seen.insert((subject.to_owned(), version.clone())))
            {
                self.add_texts(&self.version(subject, &version, patience)?, texts, seen, patience)?;
            }
        }
        texts.push(body["schema"].as_str().ok_or_else(|| self.garbled())?.to_owned());
        Ok(())
    }

    fn granted(&self, Answer { status, body }: Answer, what: fmt::Arguments<'_>) -> Result<Value> {
        if (200..300).contains(&status) {
            return Ok(body);
        }
        let (registry, why) = (self.endpoint.shown(), body["message"].as_str().unwrap_or_default());
        let hint = match status {
            401 | 403 => "; check its credentials and their rights",
            409 => "; a new field must be an `Option`, and the record must keep its name",
            _ if body["error_code"].is_null() => "; check its URL",
            _ => "",
        };
        Err(refused(format!(
            "the schema registry {registry} does not {what}: {status} {why:.1000}{hint}"
        )))
    }

    fn garbled(&self) -> Error {
        let message =
            format!("{} does not answer as a schema registry does", self.endpoint.shown());
        Error::new(ErrorKind::Io, message)
    }
}

impl fmt::Debug for SchemaRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SchemaRegistry").field(&self.endpoint.shown()).finish()
    }
}
