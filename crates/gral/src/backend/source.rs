//! The text of a custom kernel.

use std::fmt::Display;

use crate::Result;
use crate::error::ensure;

/// What [`Program::compile`](crate::kernel::Program::compile) takes.
#[derive(Clone, Debug)]
#[must_use]
pub struct Source<'a> {
    pub(crate) name: &'a str,
    text: &'a str,
    portable: bool,
    defines: Vec<(&'a str, String)>,
}

impl<'a> Source<'a> {
    /// A source that follows gral's prelude, and so compiles as CUDA, HIP and OpenCL C.
    pub fn portable(text: &'a str) -> Self {
        Self { name: "source", text, portable: true, defines: Vec::new() }
    }

    /// A source in the device's own language, with no prelude.
    ///
    /// On OpenCL each view is still two parameters: a `__global` pointer, and a `ulong` offset in bytes.
    pub fn native(text: &'a str) -> Self {
        Self { portable: false, ..Self::portable(text) }
    }

    /// Sets the file name that the compiler's messages give.
    pub fn name(self, name: &'a str) -> Self {
        Self { name, ..self }
    }

    /// Defines a macro ahead of the source.
    pub fn define(mut self, name: &'a str, value: impl Display) -> Self {
        self.defines.push((name, value.to_string()));
        self
    }

    /// The whole text to compile, given the backend's prelude for portable sources. Backends need this.
    pub fn assemble(&self, prelude: &str) -> String {
        let defines: String = self.defines.iter().map(|(name, value)| format!("#define {name} {value}\n")).collect();
        let prelude = if self.portable { prelude } else { "" };
        format!(
            "#line 1 \"prelude\"\n{prelude}\n#line 1 \"defines\"\n{defines}#line 1 {:?}\n{}\n",
            self.name, self.text
        )
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (name, value) in &self.defines {
            let is_word =
                !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
            ensure!(is_word && !value.contains('\n'), "{name:?} and {value:?} are no macro's name and one-line value");
        }
        ensure!(!self.text.contains('\0'), "the source holds a NUL");
        Ok(())
    }
}
