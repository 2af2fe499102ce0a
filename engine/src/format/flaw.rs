//! What is wrong with a value, and in which column.

use std::fmt;

use penstock_core::error::{Error, ErrorKind};

#[derive(Debug)]
pub(crate) struct Flaw {
    /// Such as `address.city`.
    path: String,
    why: String,
}

impl Flaw {
    pub fn new(why: impl fmt::Display) -> Self {
        Self { path: String::new(), why: why.to_string() }
    }

    /// The same flaw, as the parent of the field `name` sees it.
    #[cold]
    pub fn within(mut self, name: &str) -> Self {
        self.path =
            if self.path.is_empty() { name.to_owned() } else { format!("{name}.{}", self.path) };
        self
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.path {
            "" => f.write_str(&self.why),
            path => write!(f, "column `{path}`: {}", self.why),
        }
    }
}

impl std::error::Error for Flaw {}

impl serde::de::Error for Flaw {
    fn custom<T: fmt::Display>(why: T) -> Self {
        Self::new(why)
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new("it is missing, and its field is no `Option`").within(name)
    }
}

impl serde::ser::Error for Flaw {
    fn custom<T: fmt::Display>(why: T) -> Self {
        Self::new(why)
    }
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        Self::new(ErrorKind::Data, flaw)
    }
}
