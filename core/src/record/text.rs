//! A string that is cheap to make and to clone.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use arcstr::ArcStr;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Packed;

/// An immutable string that costs no allocation up to 39 bytes, which holds a UUID.
/// Longer ones share one allocation between their clones.
///
/// Use it for `String` in the fields of a busy stream. It derefs to `str`, and is the same to
/// files, joins and checkpoints.
///
/// ```
/// let kind = penstock::Text::from("view");
/// assert!(kind == "view" && kind.starts_with('v'));
/// ```
#[derive(Clone, Default)]
pub struct Text {
    /// The bytes of a whole `str`. It is empty if the text is long.
    short: Packed,
    /// The text, if it does not fit in `short`.
    long: Option<ArcStr>,
}

impl Text {
    /// The text as a string slice.
    #[inline]
    pub fn as_str(&self) -> &str {
        match &self.long {
            Some(text) => text,
            None => str::from_utf8(self.as_bytes()).expect("it is made of the bytes of a `str`"),
        }
    }

    /// Its bytes. Unlike [`Self::as_str`], this does not check a short text again.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.long {
            Some(text) => text.as_bytes(),
            None => self.short.bytes().unwrap_or_default(),
        }
    }
}

impl From<&str> for Text {
    #[inline(always)]
    fn from(text: &str) -> Self {
        #[inline(never)]
        fn shared(text: &str) -> ArcStr {
            text.into()
        }
        match Packed::new(text.as_bytes()) {
            Some(short) => Self { short, long: None },
            None => Self { short: Packed::default(), long: Some(shared(text)) },
        }
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl std::str::FromStr for Text {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(text.into())
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.as_str().to_owned()
    }
}

impl Deref for Text {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        self
    }
}

macro_rules! equals {
    ($($left:ty, $right:ty;)*) => {$(
        impl PartialEq<$right> for $left {
            #[inline]
            fn eq(&self, other: &$right) -> bool {
                self.as_bytes() == other.as_bytes()
            }
        }
    )*};
}

equals!(Text, Text; Text, str; Text, &str; Text, String; str, Text; &str, Text; String, Text;);

impl Eq for Text {}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Text {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_bytes().cmp(other.as_bytes())
    }
}

impl Hash for Text {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.as_str(), f)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl Serialize for Text {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Text {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            #[inline(always)]
            fn visit_str<E>(self, text: &str) -> Result<Text, E> {
                Ok(text.into())
            }

            #[inline(always)]
            fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Text, E> {
                Ok(text.into())
            }
        }
        deserializer.deserialize_str(Visitor)
    }
}
