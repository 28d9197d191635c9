//! A launch's shared memory. Kernels see it at one address, so blocks that are alive together take turns to have it.

use super::MAX_SHARED_BYTES;

/// What a block finds in shared memory that it has not written: NaN as any float.
const POISON: u8 = 0xFF;
/// Bytes past the dynamic part, where a stray write shows.
const GUARD_BYTES: usize = 256;

pub(super) struct SharedMemory {
    /// The dynamic part with its guard, and then each static variable that the kernel has declared so far.
    parts: Vec<*mut [u8]>,
    dynamic_bytes: usize,
    _storage: Vec<u128>,
}

impl SharedMemory {
    pub fn new(dynamic_bytes: usize) -> Self {
        let mut storage = vec![0; (MAX_SHARED_BYTES as usize + GUARD_BYTES) / size_of::<u128>()];
        let dynamic = std::ptr::slice_from_raw_parts_mut(storage.as_mut_ptr().cast(), dynamic_bytes + GUARD_BYTES);
        Self { parts: vec![dynamic], dynamic_bytes, _storage: storage }
    }

    pub fn dynamic(&self) -> *mut u8 {
        self.parts[0].cast()
    }

    /// Takes in a static variable, which each thread declares before it uses it.
    ///
    /// # Safety
    ///
    /// The variable outlives `self`, and kernels touch it only between the calls of these methods.
    pub unsafe fn declare(&mut self, variable: *mut [u8]) {
        if !self.parts.contains(&variable) {
            self.parts.push(variable);
            self.contents().last().into_iter().for_each(|part| part.fill(POISON));
        }
    }

    /// Keeps what the running block has there.
    pub fn save(&mut self, saved: &mut Vec<u8>) {
        saved.clear();
        self.contents().for_each(|part| saved.extend_from_slice(part));
    }

    /// Puts back what was saved, and poisons the rest.
    pub fn restore(&mut self, mut saved: &[u8]) {
        for part in self.contents() {
            match saved.split_off(..part.len()) {
                Some(bytes) => part.copy_from_slice(bytes),
                None => {
                    saved = &[];
                    part.fill(POISON);
                }
            }
        }
    }

    pub fn guard_is_intact(&mut self) -> bool {
        let start = self.dynamic_bytes;
        self.contents().take(1).all(|dynamic| dynamic[start..].iter().all(|&byte| byte == POISON))
    }

    fn contents(&mut self) -> impl Iterator<Item = &mut [u8]> {
        // SAFETY: the parts are distinct and alive, and no kernel touches them while a method runs.
        self.parts.iter().map(|&part| unsafe { &mut *part })
    }
}
