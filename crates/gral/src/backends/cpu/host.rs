//! What the operating system tells about the machine.

use std::fs::read_to_string;

/// The value of a `key: value` line in one of Linux's reports.
fn reported(path: &str, key: &str) -> Option<String> {
    let report = read_to_string(path).ok()?;
    let mut lines = report.lines().filter_map(|line| line.split_once(':'));
    lines.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().to_owned())
}

fn from_kibibytes(text: &str) -> Option<u64> {
    text.trim_end_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().ok()?.checked_mul(1024)
}

pub(super) fn processor_name() -> String {
    reported("/proc/cpuinfo", "model name").unwrap_or_else(|| format!("{} processor", std::env::consts::ARCH))
}

#[cfg(unix)]
pub(super) fn memory_bytes() -> Option<u64> {
    // SAFETY: `sysconf` only reads settings.
    let (pages, page_bytes) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    u64::try_from(pages).ok()?.checked_mul(page_bytes.try_into().ok()?)
}

#[cfg(windows)]
pub(super) fn memory_bytes() -> Option<u64> {
    use windows_sys::Win32::System::SystemInformation::GetPhysicallyInstalledSystemMemory;
    let mut kibibytes = 0;
    // SAFETY: the pointer is to one u64.
    (unsafe { GetPhysicallyInstalledSystemMemory(&mut kibibytes) } != 0).then_some(kibibytes * 1024)
}

#[cfg(not(any(unix, windows)))]
pub(super) fn memory_bytes() -> Option<u64> {
    None
}

pub(super) fn free_bytes() -> Option<u64> {
    from_kibibytes(&reported("/proc/meminfo", "MemAvailable")?)
}

/// The size of the largest cache.
pub(super) fn cache_bytes() -> Option<u64> {
    let sizes = (0..).map_while(|i| read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{i}/size")).ok());
    sizes.filter_map(|size| from_kibibytes(&size)).max()
}
