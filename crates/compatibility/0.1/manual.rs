//! The programs that the manual printed.

#![allow(dead_code, clippy::undocumented_unsafe_blocks)]

use gral_testing::{Test, tests};

pub fn tests() -> Vec<Test> {
    tests![
        first_product::main,
        views_and_ops::main,
        graph::main,
        pool::main,
        own_backend::main,
        framework_tensor::main,
        adoption::main,
        foreign_call::main
    ]
}

mod first_product {
    use gral::{Device, Gemm};

    pub fn main() -> gral::Result<()> {
        let stream = Device::best()?.stream()?;
        let a = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
        let mut c = stream.alloc::<f32>(4)?;
        stream.gemm(a.view([2, 3])?, a.view([2, 3])?.t(), c.view_mut([2, 2])?, Gemm::default())?;
        assert_eq!(stream.download(&c)?, [14.0, 32.0, 32.0, 77.0]);
        Ok(())
    }
}

mod views_and_ops {
    use gral::{Binary, Device, InPlace, Softmax, f16};

    pub fn main() -> gral::Result<()> {
        let stream = Device::best()?.stream()?; // or Device::open("cuda:1"); GRAL_DEVICE overrides `best`
        let mut x = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
        let row = stream.upload(&[1.0f32, 0.0, -1.0])?;

        // Inputs broadcast to the output, and `InPlace` stands for the output.
        stream.binary(Binary::Add, InPlace, &row, x.view_mut([2, 3])?)?;

        // One `copy` is cast, transpose, repeat and concatenation.
        let mut half = stream.alloc::<f16>(6)?;
        stream.copy(x.view([2, 3])?.t(), half.view_mut([3, 2])?)?;
        assert_eq!(stream.download(&half)?, [2.0, 5.0, 2.0, 5.0, 2.0, 5.0].map(f16::from_f32));

        stream.softmax(InPlace, 1, x.view_mut([2, 3])?, Softmax::default())?;
        assert!(stream.download(&x)?.iter().all(|share| (share - 1.0 / 3.0).abs() < 1e-6));
        Ok(())
    }
}

mod graph {
    use gral::{Binary, Device, InPlace};

    pub fn main() -> gral::Result<()> {
        let stream = Device::best()?.stream()?;
        let (mut step, mut total) = (stream.zeros::<i32>(1)?, stream.zeros::<i32>(1)?);
        let graph = stream.capture(|stream| stream.binary(Binary::Add, InPlace, &step, &mut total))?;
        for value in 1..=4 {
            stream.upload_into(&[value], &mut step, 0)?;
            stream.replay(&graph)?;
        }
        assert_eq!(stream.download(&total)?, [10]);
        Ok(())
    }
}

mod pool {
    use gral::{Device, MemoryKind};

    pub fn main() -> gral::Result<()> {
        let device = Device::best()?;
        let (stream, pool) = (device.stream()?, device.memory_pool(MemoryKind::Device));
        pool.set_cache_limit(1 << 30);
        for _ in 0..10 {
            stream.zeros::<f32>(1 << 20)?;
        }
        assert_eq!(pool.stats().hits, 9);
        pool.drain();
        Ok(())
    }
}

mod own_backend {
    use std::sync::Arc;

    use gral::backend::{self, Backend, Runtime};

    struct Mine;

    // SAFETY: its runtime is the CPU's.
    unsafe impl Backend for Mine {
        fn name(&self) -> &str {
            "mine"
        }

        fn contract_version(&self) -> u32 {
            1
        }

        fn device_count(&self) -> gral::Result<usize> {
            Ok(1)
        }

        fn open(&self, index: usize) -> gral::Result<Arc<dyn Runtime>> {
            backend::find("cpu").expect("the cpu feature is on").open(index)
        }
    }

    pub fn main() -> gral::Result<()> {
        backend::register(Arc::new(Mine))?;
        assert_eq!(gral::Device::open("mine")?.id(), "mine:0");
        Ok(())
    }
}

mod framework_tensor {
    use std::sync::Arc;

    use gral::{Binary, DType, Device, Result, Stream, UntypedBuffer, View};

    #[derive(Clone)]
    struct Tensor {
        storage: Arc<UntypedBuffer>,
        dtype: DType,
        shape: Vec<usize>,
        strides: Vec<usize>,
    }

    impl Tensor {
        fn view(&self) -> Result<View<'_>> {
            self.storage.view_strided(self.dtype, 0, &self.shape, &self.strides)
        }

        fn transposed(&self) -> Self {
            let reversed = |axes: &[usize]| axes.iter().rev().copied().collect();
            Self { shape: reversed(&self.shape), strides: reversed(&self.strides), ..self.clone() }
        }

        fn add(&self, other: &Self, stream: &Stream) -> Result<Self> {
            let mut storage = UntypedBuffer::from(stream.alloc::<u8>(self.view()?.len() * self.dtype.size())?);
            let sum = storage.view_mut(self.dtype, &self.shape)?;
            let strides = sum.strides().to_vec();
            stream.binary(Binary::Add, self.view()?, other.view()?, sum)?;
            Ok(Self { storage: Arc::new(storage), strides, ..self.clone() })
        }
    }

    pub fn main() -> Result<()> {
        let stream = Device::best()?.stream()?;
        let storage = Arc::new(stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?.into());
        let x = Tensor { storage, dtype: DType::F32, shape: vec![2, 2], strides: vec![2, 1] };
        let symmetric = x.add(&x.transposed(), &stream)?;
        assert_eq!(stream.download_view::<f32>(symmetric.view()?)?, [2.0, 5.0, 5.0, 8.0]);
        Ok(())
    }
}

mod adoption {
    use std::ffi::c_void;

    use gral::interop::{ForeignStream, LibraryKind, RawDevice};
    use gral::{Device, InPlace, Result, Stream, Unary};

    /// The handles must outlive the stream.
    unsafe fn connect(context: *mut c_void, stream: *mut c_void, cublas: *mut c_void) -> Result<Stream> {
        let stream = ForeignStream::new(stream).library(LibraryKind::Blas, cublas);
        unsafe { Device::adopt(RawDevice::Cuda(context))?.adopt_stream(stream) }
    }

    /// `x` must hold `len` floats, and be used and freed only in the order of the stream.
    unsafe fn gelu(stream: &Stream, x: *mut c_void, len: usize) -> Result<()> {
        stream.unary(Unary::Gelu, InPlace, &mut unsafe { stream.adopt_buffer::<f32>(x, len) }?)
    }

    pub fn main() -> Result<()> {
        let (stream, mut values) = (Device::open("cpu")?.stream()?, [0.0f32, 10.0, -10.0]);
        unsafe { gelu(&stream, values.as_mut_ptr().cast(), values.len()) }?;
        stream.synchronize()?;
        assert_eq!(values.map(f32::round), [0.0, 10.0, 0.0]);
        Ok(())
    }
}

mod foreign_call {
    use std::ffi::c_void;

    use gral::{Device, Result};

    /// Stands for a vendor's function that queues work on `stream`.
    unsafe fn their_sort(_stream: *mut c_void, values: *mut c_void, len: usize) {
        unsafe { std::slice::from_raw_parts_mut(values.cast::<i32>(), len) }.sort();
    }

    pub fn main() -> Result<()> {
        let stream = Device::open("cpu")?.stream()?;
        let mut x = stream.upload(&[3, 1, 2])?;
        let address = x.as_view().as_raw().address();
        unsafe { stream.run_foreign("sort", &[], &mut [x.as_view_mut()], |raw| their_sort(raw, address, 3)) }?;
        assert_eq!(stream.download(&x)?, [1, 2, 3]);
        Ok(())
    }
}
