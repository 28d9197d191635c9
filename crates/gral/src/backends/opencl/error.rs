//! OpenCL's and CLBlast's failures, in gral's kinds.

use gral_opencl as cl;

use crate::{Error, ErrorKind};

impl From<cl::Error> for Error {
    #[cold]
    fn from(error: cl::Error) -> Self {
        let kind = match error.kind() {
            cl::ErrorKind::Unavailable => ErrorKind::Unavailable,
            cl::ErrorKind::InvalidArgument => ErrorKind::InvalidArgument,
            cl::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            cl::ErrorKind::Unsupported => ErrorKind::Unsupported,
            cl::ErrorKind::Compile => ErrorKind::Compile,
            cl::ErrorKind::DeviceLost => ErrorKind::DeviceLost,
            _ => ErrorKind::Backend,
        };
        let converted = Self::new(kind, error.to_string());
        match error.vendor_code() {
            Some(code) => converted.with_vendor_code(code.into()),
            None => converted,
        }
    }
}
