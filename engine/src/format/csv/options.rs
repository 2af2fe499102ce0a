//! The options of CSV files.

use penstock_core::error::{Result, refused};

use crate::format::spelling::Spelling;

/// The format. Each field is described at the method that sets it.
#[derive(Clone, Debug, Default)]
pub(crate) struct CsvFiles {
    pub header: Option<bool>,
    pub delimiter: Option<char>,
    pub skip_lines: Option<u64>,
    pub escape_formulas: bool,
    pub spelling: Spelling,
}

impl CsvFiles {
    pub(super) fn has_header(&self) -> bool {
        self.header != Some(false)
    }

    pub(super) fn check_delimiter(&self) -> Result<()> {
        match self.delimiter {
            Some(bad) if !bad.is_ascii() || "\"\r\n".contains(bad) => Err(refused(format_args!(
                "{bad:?} cannot be the delimiter: it must be ASCII, and no quote or line break"
            ))),
            _ => Ok(()),
        }
    }
}
