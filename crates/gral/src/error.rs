//! The one error type.

use std::fmt;

/// The result of any call into gral.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in terms that are the same for every vendor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes, types or devices do not fit. No work was queued.
    InvalidArgument,
    /// An index or position on the device was out of range. The stream goes on working.
    OutOfRange,
    /// The device or the host is full. The device goes on working.
    OutOfMemory,
    /// A library, driver or device is absent.
    Unavailable,
    /// The device cannot do this.
    Unsupported,
    /// A kernel did not compile. The message has the log.
    Compile,
    /// The memory is in use in a way that forbids the call, for instance by a host guard.
    Busy,
    /// A peer did not answer in time.
    Timeout,
    /// The device has faulted, and every later call on it fails.
    DeviceLost,
    /// Any other failure of a vendor's library.
    Backend,
}

impl ErrorKind {
    /// The kind's name in snake case, as case files spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::InvalidArgument => "invalid_argument",
            Self::OutOfRange => "out_of_range",
            Self::OutOfMemory => "out_of_memory",
            Self::Unavailable => "unavailable",
            Self::Unsupported => "unsupported",
            Self::Compile => "compile",
            Self::Busy => "busy",
            Self::Timeout => "timeout",
            Self::DeviceLost => "device_lost",
            Self::Backend => "backend",
        }
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A failure: a neutral [kind](Error::kind), a message for people, and the vendor's code if there is one.
#[derive(Clone, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Details>);

/// The message, since this is what `fn main() -> gral::Result<()>` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    vendor_code: Option<i64>,
    sequence: Option<usize>,
}

impl Error {
    /// Makes an error. Backends need this.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details { kind, message: message.into(), vendor_code: None, sequence: None }))
    }

    /// Keeps the status code that a vendor's library returned.
    #[must_use]
    pub fn with_vendor_code(mut self, code: i64) -> Self {
        self.0.vendor_code = Some(code);
        self
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The status code that a vendor's library returned, if the error came from one.
    pub fn vendor_code(&self) -> Option<i64> {
        self.0.vendor_code
    }

    /// For an [`OutOfRange`](ErrorKind::OutOfRange) from attention, a sequence of the batch whose length, start or page
    /// was bad, and from `sample`, a bad row. If several were, it is any one of them. A backend of contract version 1
    /// names none.
    pub fn sequence(&self) -> Option<usize> {
        self.0.sequence
    }

    pub(crate) fn with_sequence(mut self, sequence: Option<usize>) -> Self {
        self.0.sequence = sequence;
        self
    }

    /// Puts what was being done in front of the message.
    #[cold]
    pub(crate) fn during(mut self, action: impl fmt::Display) -> Self {
        self.0.message = format!("{action}: {}", self.0.message);
        self
    }
}

impl From<gral_common::Error> for Error {
    #[cold]
    fn from(error: gral_common::Error) -> Self {
        let kind = match error.kind() {
            gral_common::ErrorKind::Unavailable => ErrorKind::Unavailable,
            gral_common::ErrorKind::InvalidArgument => ErrorKind::InvalidArgument,
            gral_common::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            gral_common::ErrorKind::Unsupported => ErrorKind::Unsupported,
            gral_common::ErrorKind::Compile => ErrorKind::Compile,
            gral_common::ErrorKind::DeviceLost => ErrorKind::DeviceLost,
            gral_common::ErrorKind::Timeout => ErrorKind::Timeout,
            _ => ErrorKind::Backend,
        };
        let neutral = Self::new(kind, error.to_string());
        match error.vendor_code() {
            Some(code) => neutral.with_vendor_code(code.into()),
            None => neutral,
        }
    }
}

/// An [`ErrorKind::InvalidArgument`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::InvalidArgument, format!($($message)*))
    };
}

/// An [`ErrorKind::Unsupported`] with a formatted message.
macro_rules! unsupported {
    ($($message:tt)*) => {
        $crate::Error::new($crate::ErrorKind::Unsupported, format!($($message)*))
    };
}

/// Returns an [`ErrorKind::InvalidArgument`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::invalid!($($message)*));
        }
    };
}

pub(crate) use {ensure, invalid, unsupported};
