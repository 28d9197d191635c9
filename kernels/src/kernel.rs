//! Kernels, with the types of their arguments.

use std::marker::PhantomData;

use crate::Module;

/// One entry point of a module.
#[derive(Clone, Copy)]
pub struct Entry {
    /// The module that holds it.
    pub module: &'static Module,
    /// Its place in [`Module::kernels`].
    pub position: usize,
    /// The module's name and its own, such as `reduce_aligned_f32/sum`.
    pub label: &'static str,
}

/// An entry point that is launched with an `A`.
#[derive(Clone, Copy)]
pub struct Kernel<A> {
    /// Which it is.
    pub entry: Entry,
    args: PhantomData<fn(A)>,
}

impl<A> Kernel<A> {
    pub(crate) const fn new(module: &'static Module, position: usize, label: &'static str) -> Self {
        Self { entry: Entry { module, position, label }, args: PhantomData }
    }
}

/// One kernel, compiled for each of several types or formats.
pub struct Product<K: 'static, A: 'static>(pub(crate) &'static [(K, Kernel<A>)]);

impl<K: PartialEq, A: Copy> Product<K, A> {
    /// The kernel for `key`, if there is one.
    #[inline]
    pub fn get(&self, key: K) -> Option<Kernel<A>> {
        self.0.iter().find(|(own, _)| *own == key).map(|&(_, kernel)| kernel)
    }
}

/// A kernel's pointer parameter: an allocation's handle and a byte offset, or null.
#[derive(Clone, Copy)]
pub struct Buffer(pub Option<(u64, usize)>);

/// A pointer inside a struct, which only CUDA and HIP can have. Null is 0.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(transparent)]
pub struct Address(pub u64);

/// One argument, in the form that a launcher wants.
pub trait Arg<'a> {
    /// A pointer.
    fn buffer(buffer: Buffer) -> Self;
    /// A number or a struct.
    fn bytes(bytes: &'a [u8]) -> Self;
}

/// A kernel's arguments, by name.
pub trait Args: Copy + 'static {
    /// In the order of its parameters.
    fn list<'a, A: Arg<'a>>(&'a self) -> impl AsRef<[A]>;
}
