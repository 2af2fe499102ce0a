//! The options of CSV files.

use penstock_core::error::{Result, refused};

use crate::format::spelling::Spelling;

/// The format. Each field is described at the method that sets it.
#[derive(Clone, Debug, Default)]
pub(crate) struct CsvFiles {
    pub header: Option<bool>,
    pub delimiter: Option<char>,
    /// `Some(None)` says that nothing is quoted.
    pub quote: Option<Option<char>>,
    pub escape: Option<char>,
    pub comment: Option<char>,
    pub keep_padding: bool,
    pub skip_lines: Option<u64>,
    pub escape_formulas: bool,
    pub spelling: Spelling,
}

impl CsvFiles {
    pub(super) fn has_header(&self) -> bool {
        self.header != Some(false)
    }

    pub(super) fn dialect(&self, delimiter: u8) -> Dialect {
        let byte = |letter: Option<char>| letter.map(|letter| letter as u8);
        let quote = byte(self.quote.unwrap_or(Some('"')));
        let escape = byte(self.escape).filter(|escape| Some(*escape) != quote);
        Dialect { delimiter, quote, escape, comment: byte(self.comment), trims: !self.keep_padding }
    }

    /// Refuses characters that could not do their jobs.
    pub(super) fn check_characters(&self) -> Result<()> {
        let quote = self.quote.unwrap_or(Some('"'));
        let escape = self.escape.filter(|escape| Some(*escape) != quote);
        let all = [
            ("quote", quote),
            ("escape", escape),
            ("comment", self.comment),
            ("delimiter", self.delimiter),
        ];
        for (at, (name, letter)) in all.iter().enumerate() {
            let Some(letter) = *letter else { continue };
            let is_taken = all[..at].iter().any(|(_, other)| *other == Some(letter))
                || self.delimiter.is_none() && letter == ',';
            if is_taken || !letter.is_ascii() || "\r\n".contains(letter) {
                return Err(refused(format_args!(
                    "{letter:?} cannot be the {name}: it must be ASCII, and no line break, and the \
                     delimiter, quote, escape and comment must differ"
                )));
            }
        }
        Ok(())
    }
}

/// The characters that have a meaning in a file.
#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// What comes before a quote inside quotes, if that is not another quote.
    pub escape: Option<u8>,
    pub comment: Option<u8>,
    /// Spaces and tabs around a cell that has no quotes are no part of it.
    pub trims: bool,
}
