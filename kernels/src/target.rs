//! What devices are, and which of them a module is built for.

/// A language that the sources compile as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// CUDA C++, for NVRTC or nvcc.
    Cuda,
    /// HIP C++, for hiprtc.
    Hip,
    /// OpenCL C 1.2.
    OpenCl,
}

/// What a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// By compute capability, where 86 is 8.6.
    Cuda(u32),
    /// By the digits of its name, which are hexadecimal: gfx90a is 0x90a.
    Amd(u32),
    /// Any OpenCL device.
    OpenCl,
}

impl Architecture {
    /// That of an AMD device such as `gfx90a:sramecc+`. One with an unknown kind of name gets what every one gets.
    pub fn of_amd(name: &str) -> Self {
        let digits = name.trim_start_matches("gfx").split(':').next().unwrap_or_default();
        Self::Amd(u32::from_str_radix(digits, 16).unwrap_or(0))
    }

    /// What its kernels are compiled as.
    pub fn dialect(self) -> Dialect {
        match self {
            Self::Cuda(_) => Dialect::Cuda,
            Self::Amd(_) => Dialect::Hip,
            Self::OpenCl => Dialect::OpenCl,
        }
    }
}

/// Devices that one build of a module runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// This compute capability or a newer one, such as `sm_80`.
    CudaFrom(u32),
    /// This one alone, with the instructions that only it has, such as `sm_90a`.
    CudaExactly(u32),
    /// The AMD architectures from the first to the second.
    Amd(u32, u32),
    /// OpenCL. A module with this target is portable.
    OpenCl,
}

impl Target {
    /// The oldest compute capability that the portable kernels are built for.
    pub const OLDEST_CUDA: u32 = 75;
    /// Every AMD architecture.
    pub const ANY_AMD: Self = Self::Amd(0, u32::MAX);

    /// Whether such a device is one of them.
    #[inline]
    pub fn covers(self, architecture: Architecture) -> bool {
        match (self, architecture) {
            (Self::CudaFrom(oldest), Architecture::Cuda(capability)) => capability >= oldest,
            (Self::CudaExactly(only), Architecture::Cuda(capability)) => capability == only,
            (Self::Amd(first, last), Architecture::Amd(number)) => (first..=last).contains(&number),
            (target, architecture) => (target, architecture) == (Self::OpenCl, Architecture::OpenCl),
        }
    }

    /// What follows `sm_` in the name of a CUDA target.
    pub fn cuda_suffix(self) -> Option<String> {
        match self {
            Self::CudaFrom(capability) => Some(capability.to_string()),
            Self::CudaExactly(capability) => Some(format!("{capability}a")),
            Self::Amd(..) | Self::OpenCl => None,
        }
    }

    /// The name of a module's PTX, if this is a CUDA target.
    pub fn ptx_file_name(self, module: &str) -> Option<String> {
        self.cuda_suffix().map(|suffix| format!("{module}.sm_{suffix}.ptx"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_covers_just_the_devices_that_it_names() {
        let devices = [75, 90, 120].map(Architecture::Cuda);
        assert_eq!(devices.map(|device| Target::CudaFrom(90).covers(device)), [false, true, true]);
        assert_eq!(devices.map(|device| Target::CudaExactly(90).covers(device)), [false, true, false]);
        assert_eq!(Target::CudaExactly(90).ptx_file_name("a").as_deref(), Some("a.sm_90a.ptx"));

        let devices =
            ["gfx908", "gfx90a:sramecc+:xnack-", "gfx942", "gfx1201", "gfx12-generic"].map(Architecture::of_amd);
        assert_eq!(devices.map(|device| Target::Amd(0x90a, 0x950).covers(device)), [false, true, true, false, false]);
        assert!(devices.iter().all(|&device| Target::ANY_AMD.covers(device) && !Target::OpenCl.covers(device)));
    }
}
