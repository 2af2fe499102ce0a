//! Errors on their way through the kernel and out of it.

use delta_kernel::KernelError;
use penstock_core::error::{Error, ErrorKind, Result};

/// One of our own, for the kernel to pass on.
pub(super) fn to_kernel(error: Error) -> KernelError {
    KernelError::GenericError { source: error.into() }
}

/// The error itself, without the backtrace that `RUST_BACKTRACE` adds to some.
pub(super) fn bare(error: KernelError) -> KernelError {
    match error {
        KernelError::Backtraced { source, .. } => bare(*source),
        error => error,
    }
}

pub(super) trait FromKernel<T> {
    /// The result, with an error of the right kind.
    fn ours(self) -> Result<T>;
}

impl<T, E: Into<KernelError>> FromKernel<T> for Result<T, E> {
    fn ours(self) -> Result<T> {
        self.map_err(|error| match bare(error.into()) {
            KernelError::GenericError { source } => Error::wrap(ErrorKind::Data, source),
            KernelError::Generic(message) => Error::new(ErrorKind::Data, message),
            KernelError::Unsupported(what) => Error::new(
                ErrorKind::Query,
                format_args!("the table uses a part of Delta Lake that is not supported: {what}"),
            ),
            error => Error::wrap(ErrorKind::Data, error),
        })
    }
}
