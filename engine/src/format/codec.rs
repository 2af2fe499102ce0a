//! The traits by which one frame, such as a line or a message's value, becomes a row, and back.

use std::fmt;
use std::sync::Arc;

use penstock_core::error::{BoxError, Error, Result};

use super::context::FormatContext;

/// A format that reads a frame as a `T`. A function from `&[u8]` to a `Result` is one.
///
/// ```
/// use penstock::format::{Decode, Json};
///
/// // What Java's `LongSerializer` writes.
/// let long = |bytes: &[u8]| bytes.try_into().map(i64::from_be_bytes);
/// assert_eq!(long.decode(&[0, 0, 0, 0, 0, 0, 1, 0])?, 256);
/// assert_eq!(Decode::<i64>::decode(&Json, b"256")?, 256);
/// # Ok::<(), penstock::BoxError>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not decode bytes as `{T}`",
    note = "choose another format: `Json` for a serde type, `Utf8` for `String`, `Raw` for \
            `Vec<u8>`, or a function of `&[u8]`"
)]
pub trait Decode<T>: Send + Sync + 'static {
    /// Decodes one frame, which may be empty. An error makes it a bad row.
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError>;

    /// Makes the decoder of one reader, which by default calls [`decode`](Self::decode). Override it
    /// to keep a cache, to see the schema or headers, or to fail in a way that is no bad row.
    fn decoder(self: Arc<Self>, cx: &FormatContext<'_>) -> Result<impl Decoder<T> + use<Self, T>>
    where
        Self: Sized,
    {
        let _ = cx;
        Ok(Stateless(self))
    }
}

#[diagnostic::do_not_recommend]
impl<T, E, F> Decode<T> for F
where
    E: Into<BoxError>,
    F: Fn(&[u8]) -> Result<T, E> + Send + Sync + 'static,
{
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        self(bytes).map_err(Into::into)
    }
}

/// Turns the frames of one reader into rows, on that reader's thread.
pub trait Decoder<T>: Send + 'static {
    /// Decodes the next frame.
    fn decode(&mut self, frame: Frame<'_>) -> Result<T, RowError>;

    /// A short cut for a decoder that finds the end of a line as it parses, which saves a search.
    ///
    /// It gives `take` the row on the first of `lines` and that line's length with its `\n`, and
    /// returns that length. `None` leaves the line to [`decode`](Self::decode).
    #[inline]
    #[doc(hidden)]
    fn decode_first_line(&mut self, lines: &str, take: impl FnOnce(T, usize)) -> Option<usize>
    where
        Self: Sized,
    {
        let _ = (lines, take);
        None
    }
}

/// A format that writes a `T` as a frame.
#[diagnostic::on_unimplemented(message = "`{Self}` does not encode `{T}` as bytes")]
pub trait Encode<T>: Send + Sync + 'static {
    /// Appends one frame to `out`. An error makes it a bad row, and what was appended is dropped.
    fn encode(&self, row: &T, out: &mut Vec<u8>) -> Result<(), BoxError>;

    /// Makes the encoder of one writer, which by default calls [`encode`](Self::encode). Override it
    /// to keep a cache, to see the schema, to add headers, or to fail in a way that is no bad row.
    fn encoder(self: Arc<Self>, cx: &FormatContext<'_>) -> Result<impl Encoder<T> + use<Self, T>>
    where
        Self: Sized,
    {
        let _ = cx;
        Ok(Stateless(self))
    }
}

/// Turns the rows of one writer into frames, on that writer's thread.
pub trait Encoder<T>: Send + 'static {
    /// Appends the frame of `row` to `out`. After an error, the caller drops what was appended.
    fn encode(&mut self, row: &T, out: &mut Vec<u8>) -> Result<(), RowError>;

    /// The names and values of the headers that go with the last frame, where frames have headers.
    fn headers(&self) -> &[(String, Vec<u8>)] {
        &[]
    }
}

/// The decoder and the encoder of a format that keeps nothing between frames.
struct Stateless<F>(Arc<F>);

impl<T, F: Decode<T>> Decoder<T> for Stateless<F> {
    #[inline]
    fn decode(&mut self, frame: Frame<'_>) -> Result<T, RowError> {
        self.0.decode(frame.bytes).map_err(RowError::bad)
    }
}

impl<T, F: Encode<T>> Encoder<T> for Stateless<F> {
    #[inline]
    fn encode(&mut self, row: &T, out: &mut Vec<u8>) -> Result<(), RowError> {
        self.0.encode(row, out).map_err(RowError::bad)
    }
}

/// The bytes of one row, and the headers of the message that they came in.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    bytes: &'a [u8],
    find_header: &'a dyn Fn(&str) -> Option<&'a [u8]>,
}

impl<'a> Frame<'a> {
    /// A frame without headers.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, find_header: &|_| None }
    }

    /// Gives it headers. `find_header` is called only when a decoder asks for one.
    #[must_use]
    pub fn with_headers(self, find_header: &'a dyn Fn(&str) -> Option<&'a [u8]>) -> Self {
        Self { find_header, ..self }
    }

    /// The bytes, without the line break or whatever else set them apart.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The value of the last header of this name.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        (self.find_header)(name)
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Frame({})", self.bytes.escape_ascii())
    }
}

/// Why one row was not decoded or encoded. `?` on an [`Error`] gives [`RowError::Fatal`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum RowError {
    /// The row is at fault, for this reason. It goes to the query's bad-row policy.
    Bad(String),
    /// The row may be sound, as when a schema registry is down. The query fails, and a restart
    /// tries the row again.
    Fatal(Error),
}

impl RowError {
    /// A [`RowError::Bad`] with the text of `reason`.
    #[cold]
    pub fn bad(reason: impl fmt::Display) -> Self {
        Self::Bad(reason.to_string())
    }
}

impl From<Error> for RowError {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

impl fmt::Display for RowError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bad(reason) => f.write_str(reason),
            Self::Fatal(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for RowError {}
