//! DLPack's device numbers, on a second GPU.

use gral::Device;
use gral::dlpack::{ManagedTensor, Tensor};
use gral_testing::{Outcome, Test};

pub fn tests() -> Vec<Test> {
    vec![gral_cuda_standin::test(managed_memory_has_number_0_on_every_gpu)]
}

fn managed_memory_has_number_0_on_every_gpu() -> Outcome {
    const CUDA: i32 = 2;
    const CUDA_MANAGED: i32 = 13;
    /// Where `DLManagedTensorVersioned` keeps its device's type and number.
    const DEVICE_OFFSET: usize = 40;

    let stream = Device::open("cuda:1")?.stream()?;
    let ours = Tensor::new(stream.device().managed::<f32>(4)?, [4])?;
    for (kind, is_taken) in [(CUDA_MANAGED, true), (CUDA, false)] {
        let managed = ours.export(None)?;
        // SAFETY: the tensor is fresh from `export`, and is deleted once, by the import's drop or here.
        unsafe {
            assert_eq!(managed.byte_add(DEVICE_OFFSET).cast::<[i32; 2]>().replace([kind, 0]), [CUDA, 1]);
            let imported = Tensor::import(&stream, managed).inspect_err(|_| ManagedTensor::delete(managed));
            assert_eq!(imported.is_ok(), is_taken, "{imported:?}");
        }
    }
    Ok(())
}
