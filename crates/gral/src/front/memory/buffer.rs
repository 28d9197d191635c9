//! Flat runs of values on a device.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::{HostMut, HostRef, SharedAllocation};
use crate::backend::Tensor;
use crate::error::ensure;
use crate::{DType, Device, Element, Result, View, ViewMut};

/// A run of values in a device's memory. [`Stream::alloc`](crate::Stream::alloc) and its neighbours make one.
///
/// It may be used on any stream of its device, and dropped at any time: gral orders the work, and keeps the memory
/// until that work is done.
pub struct Buffer<T> {
    pub(crate) allocation: SharedAllocation,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Buffer<T> {
    /// The allocation must hold `len` values, and belong to no other buffer.
    #[inline]
    pub(crate) fn new(allocation: SharedAllocation, len: usize) -> Self {
        Self { allocation, len, element: PhantomData }
    }

    /// The number of values.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no values.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device that it is on.
    pub fn device(&self) -> &Device {
        &self.allocation.device
    }

    /// The same bytes as values of another type, of which they must be a whole number.
    pub fn reinterpret<U: Pod>(self) -> Result<Buffer<U>> {
        let (bytes, size) = (self.len * size_of::<T>(), size_of::<U>());
        ensure!(size > 0 && bytes.is_multiple_of(size), "reinterpret: {bytes} bytes are no whole values of {size}");
        self.allocation.check_alignment(align_of::<U>())?;
        Ok(Buffer::new(self.allocation, bytes / size))
    }

    /// Waits for the work on a buffer of managed or CPU memory, reports any fault of it, and lends its values to the host.
    ///
    /// Until the guard is dropped, new work on the buffer is refused as [`Busy`](crate::ErrorKind::Busy).
    pub fn host(&self) -> Result<HostRef<'_, T>> {
        HostRef::new(&self.allocation, self.len)
    }

    /// As [`host`](Self::host), for writing too.
    pub fn host_mut(&mut self) -> Result<HostMut<'_, T>> {
        HostMut::new(&self.allocation, self.len)
    }

    /// Checks that `len` values from `offset` on are inside, and gives where they start, in bytes.
    pub(crate) fn byte_offset(&self, offset: usize, len: usize) -> Result<usize> {
        let fits = offset.checked_add(len).is_some_and(|end| end <= self.len);
        ensure!(fits, "a buffer of {} values has no {len} from {offset} on", self.len);
        Ok(offset * size_of::<T>())
    }

    #[inline]
    fn whole(&self, dtype: DType, shape: &[usize]) -> Result<View<'_>> {
        self.allocation.check_alignment(dtype.size())?;
        let tensor = Tensor::contiguous(self.allocation.memory(), dtype, shape)?;
        let bytes = self.len * size_of::<T>();
        ensure!(
            tensor.len() * dtype.size() == bytes,
            "view: {tensor} does not match a buffer of {} values",
            bytes / dtype.size()
        );
        Ok(View::new(&self.allocation, tensor))
    }

    fn part(&self, dtype: DType, offset: usize, shape: &[usize], strides: Option<&[usize]>) -> Result<View<'_>> {
        self.allocation.check_alignment(dtype.size())?;
        let memory = self.allocation.memory();
        let mut tensor = match strides {
            Some(strides) => Tensor::strided(memory, dtype, shape, strides)?,
            None => Tensor::contiguous(memory, dtype, shape)?,
        };
        let capacity = self.len * size_of::<T>() / dtype.size();
        let fits = tensor.span().and_then(|span| span.checked_add(offset)).is_some_and(|end| end <= capacity);
        ensure!(fits, "view: {tensor} with strides {:?} at {offset} runs past {capacity} values", tensor.strides());
        tensor.memory.offset += offset * dtype.size();
        Ok(View::new(&self.allocation, tensor.without_idle_strides()))
    }
}

impl<T: Element> Buffer<T> {
    /// All of its values, along one axis. `&buffer` means the same to an op.
    #[inline]
    pub fn as_view(&self) -> View<'_> {
        View::new(&self.allocation, Tensor::flat(self.allocation.memory(), T::DTYPE, self.len))
    }

    /// As [`as_view`](Self::as_view), for writing. `&mut buffer` means the same to an op.
    #[inline]
    pub fn as_view_mut(&mut self) -> ViewMut<'_> {
        ViewMut::new(self.as_view())
    }

    /// All of its values, as a row-major tensor of exactly that size.
    #[inline]
    pub fn view(&self, shape: impl AsRef<[usize]>) -> Result<View<'_>> {
        self.whole(T::DTYPE, shape.as_ref())
    }

    /// As [`view`](Self::view), for writing.
    #[inline]
    pub fn view_mut(&mut self, shape: impl AsRef<[usize]>) -> Result<ViewMut<'_>> {
        self.view(shape).map(ViewMut::new)
    }

    /// A row-major tensor that starts `offset` values in.
    pub fn view_at(&self, offset: usize, shape: impl AsRef<[usize]>) -> Result<View<'_>> {
        self.part(T::DTYPE, offset, shape.as_ref(), None)
    }

    /// As [`view_at`](Self::view_at), for writing.
    pub fn view_at_mut(&mut self, offset: usize, shape: impl AsRef<[usize]>) -> Result<ViewMut<'_>> {
        self.view_at(offset, shape).map(ViewMut::new)
    }

    /// A tensor with any offset and strides, in values, that stay inside the buffer.
    pub fn view_strided(&self, offset: usize, shape: &[usize], strides: &[usize]) -> Result<View<'_>> {
        self.part(T::DTYPE, offset, shape, Some(strides))
    }

    /// As [`view_strided`](Self::view_strided), for writing. The tensor must not overlap itself.
    pub fn view_strided_mut(&mut self, offset: usize, shape: &[usize], strides: &[usize]) -> Result<ViewMut<'_>> {
        ViewMut::checked(self.view_strided(offset, shape, strides)?)
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer<{}>({} on {})", std::any::type_name::<T>(), self.len, self.allocation.device.id())
    }
}

/// A buffer whose element type is chosen at run time, by each view. It is made [from](From) any [`Buffer`].
#[derive(Debug)]
pub struct UntypedBuffer(Buffer<u8>);

impl<T: Pod> From<Buffer<T>> for UntypedBuffer {
    fn from(buffer: Buffer<T>) -> Self {
        Self(Buffer::new(buffer.allocation, buffer.len * size_of::<T>()))
    }
}

impl UntypedBuffer {
    /// Its bytes, for its size and device, and for downloads.
    pub fn bytes(&self) -> &Buffer<u8> {
        &self.0
    }

    /// Its bytes, for uploads.
    pub fn bytes_mut(&mut self) -> &mut Buffer<u8> {
        &mut self.0
    }

    /// The same bytes as values of `T`, of which they must be a whole number.
    pub fn into_typed<T: Pod>(self) -> Result<Buffer<T>> {
        self.0.reinterpret()
    }

    /// As [`Buffer::view`].
    pub fn view(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<View<'_>> {
        self.0.whole(dtype, shape.as_ref())
    }

    /// As [`Buffer::view_mut`].
    pub fn view_mut(&mut self, dtype: DType, shape: impl AsRef<[usize]>) -> Result<ViewMut<'_>> {
        self.view(dtype, shape).map(ViewMut::new)
    }

    /// As [`Buffer::view_strided`], counting in values of `dtype`.
    pub fn view_strided(&self, dtype: DType, offset: usize, shape: &[usize], strides: &[usize]) -> Result<View<'_>> {
        self.0.part(dtype, offset, shape, Some(strides))
    }

    /// As [`Buffer::view_strided_mut`], counting in values of `dtype`.
    pub fn view_strided_mut(
        &mut self,
        dtype: DType,
        offset: usize,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<ViewMut<'_>> {
        ViewMut::checked(self.view_strided(dtype, offset, shape, strides)?)
    }
}
