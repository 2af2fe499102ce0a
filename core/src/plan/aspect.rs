use std::fmt;

use serde::{Deserialize, Serialize};

/// One thing that can be said of a step, in its [`Meaning`](super::Meaning) or in the words for its
/// closures. Users and checkpoints spell it as text, which is read here and nowhere else.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Aspect {
    /// The kind of step.
    Step,
    /// A source's kind of connector.
    Connector,
    /// The key.
    Key,
    /// An aggregate's windows.
    Window,
    /// The output mode, where the state depends on it.
    Mode,
    /// The kind of join.
    JoinKind,
    /// A join's bound in time.
    Within,
    /// Whether `distinct` forgets keys.
    ForgetsKeys,
    /// The aggregate of this name.
    Aggregate(String),
    /// How rows get their time. That step has no state, so the steps after it answer for it.
    EventTime,
    /// The processor that keeps state of the type with this name. A step's own name overrules it.
    ProcessorOf(String),
    /// The processor's full path. It may change, and only helps to tell steps apart.
    Processor,
    /// That a processor starts from a table. It may stop saying so, but not begin to.
    FirstState,
    /// The stateless clauses before the step. They too may change.
    Clauses,
    /// The `if` of a join. It may change, except in changes mode.
    Condition,
    /// What `over`, or a step in changes mode, does.
    Computes,
    /// The stateless clauses that rows which change pass on their way to a step. They must stay, since a
    /// row that is taken back passes them again.
    ChangingClauses,
    /// Any other, which must stay as it is.
    Other(String),
}

const SPELLINGS: [(Aspect, &str); 15] = [
    (Aspect::Step, "step"),
    (Aspect::Connector, "connector"),
    (Aspect::Key, "key"),
    (Aspect::Window, "window"),
    (Aspect::Mode, "mode"),
    (Aspect::JoinKind, "kind"),
    (Aspect::Within, "within"),
    (Aspect::ForgetsKeys, "forgets keys"),
    (Aspect::EventTime, "event time"),
    (Aspect::Processor, "processor"),
    (Aspect::FirstState, "first state"),
    (Aspect::Clauses, "clauses"),
    (Aspect::Condition, "condition"),
    (Aspect::Computes, "what it computes"),
    (Aspect::ChangingClauses, "the way of its changing rows"),
];
const AGGREGATE: &str = "aggregate ";
const PROCESSOR_OF: &str = "the processor of its ";

impl Aspect {
    /// Whether an edit may change it freely.
    pub fn is_hint(&self) -> bool {
        matches!(self, Self::Processor | Self::Clauses | Self::Condition)
    }

    /// The name of the aggregate that it is about.
    pub fn aggregate(&self) -> Option<&str> {
        match self {
            Self::Aggregate(name) => Some(name),
            _ => None,
        }
    }
}

impl From<String> for Aspect {
    fn from(text: String) -> Self {
        if let Some(name) = text.strip_prefix(AGGREGATE) {
            return Self::Aggregate(name.to_owned());
        } else if let Some(state) = text.strip_prefix(PROCESSOR_OF) {
            return Self::ProcessorOf(state.trim_matches('`').to_owned());
        }
        let known = SPELLINGS.into_iter().find(|(_, spelling)| *spelling == text);
        known.map_or(Self::Other(text), |(aspect, _)| aspect)
    }
}

impl From<Aspect> for String {
    fn from(aspect: Aspect) -> Self {
        aspect.to_string()
    }
}

impl fmt::Display for Aspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aggregate(name) => write!(f, "{AGGREGATE}{name}"),
            Self::ProcessorOf(state) => write!(f, "{PROCESSOR_OF}`{state}`"),
            Self::Other(text) => f.write_str(text),
            _ => {
                let known = SPELLINGS.into_iter().find(|(aspect, _)| aspect == self);
                f.write_str(known.expect("every other aspect is listed").1)
            }
        }
    }
}
