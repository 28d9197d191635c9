//! Keeps the process's devices from taking more of the host's memory than there is.
//!
//! Linux grants an allocation that it has no pages for, and kills a process once they are touched. So what was granted
//! and is still untouched has to be counted here. Other systems refuse the allocation, or swap.

use std::path::Path;

use parking_lot::Mutex;

use crate::{Error, ErrorKind, Result};

/// What is left for the rest of the process.
const MARGIN: u64 = 64 << 20;

/// How much may be taken between two looks at the system's reports, each of which costs some ten file reads.
const STRIDE: u64 = MARGIN / 4;

struct Account {
    held: u64,
    /// What the last look allows to be taken before the next.
    credit: u64,
}

static ACCOUNT: Mutex<Account> = Mutex::new(Account { held: 0, credit: STRIDE });

/// Counts `bytes` as held, or refuses them if the host could not back them.
pub(crate) fn reserve(bytes: usize) -> Result<()> {
    let (mut account, bytes) = (ACCOUNT.lock(), bytes as u64);
    if bytes > account.credit {
        let room = room(account.held, &|path| std::fs::read_to_string(path).ok()).unwrap_or(u64::MAX);
        if bytes > room {
            return Err(Error::new(ErrorKind::OutOfMemory, format!("the host has room for only {room} more bytes")));
        }
        account.credit = room.min(bytes + STRIDE);
    }
    account.credit -= bytes;
    account.held += bytes;
    Ok(())
}

/// Undoes [`reserve`].
pub(crate) fn release(bytes: usize) {
    ACCOUNT.lock().held -= bytes as u64;
}

/// The number after `key` in a report that has one fact a line.
fn field(report: &str, key: &str) -> Option<u64> {
    let mut words = report.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace();
    let number: u64 = words.next()?.parse().ok()?;
    number.checked_mul(if words.next() == Some("kB") { 1024 } else { 1 })
}

/// The bytes that can still be taken and touched, beside the `held` ones. `None` where the system does not tell.
fn room(held: u64, read: &dyn Fn(&Path) -> Option<String>) -> Option<u64> {
    let report = |path: &str| read(path.as_ref()).unwrap_or_default();
    let (machine, process) = (report("/proc/meminfo"), report("/proc/self/status"));
    let own = |key| field(&process, key).unwrap_or(0);
    let available = field(&machine, "MemAvailable:")? + field(&machine, "SwapFree:").unwrap_or(0);
    let free = report("/proc/self/cgroup").lines().filter_map(|line| cgroup_room(line, read)).fold(available, u64::min);
    // Untouched pages of ours are among the process's private ones that are neither resident nor swapped out.
    let untouched = held.min(own("VmData:").saturating_sub(own("RssAnon:") + own("VmSwap:")));

    // Some drivers abort where `ulimit` makes an allocation fail.
    let limits = report("/proc/self/limits");
    let left = |limit, used| field(&limits, limit).map_or(u64::MAX, |limit| limit.saturating_sub(own(used)));
    let mappable = left("Max data size", "VmData:").min(left("Max address space", "VmSize:"));
    Some(free.saturating_sub(untouched).min(mappable).saturating_sub(MARGIN))
}

/// What is left under the tightest limit of the control group in a line of `/proc/self/cgroup`, and of those above it.
fn cgroup_room(line: &str, read: &dyn Fn(&Path) -> Option<String>) -> Option<u64> {
    let (root, group, [limit, usage], cache) = match line.split_once(':')?.1.split_once(':')? {
        ("", group) => ("/sys/fs/cgroup", group, ["memory.max", "memory.current"], ["active_file ", "inactive_file "]),
        ("memory", group) => (
            "/sys/fs/cgroup/memory",
            group,
            ["memory.limit_in_bytes", "memory.usage_in_bytes"],
            ["total_active_file ", "total_inactive_file "],
        ),
        _ => return None,
    };
    let left = |group: &Path| {
        let file = |name: &str| read(&Path::new(root).join(group).join(name));
        let (limit, usage, details) = (field(&file(limit)?, "")?, field(&file(usage)?, "")?, file("memory.stat")?);
        // The system takes back cached files before it kills.
        let cached: u64 = cache.iter().filter_map(|key| field(&details, key)).sum();
        Some(limit.saturating_sub(usage.saturating_sub(cached)))
    };
    Path::new(group.trim_start_matches('/')).ancestors().filter_map(left).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    /// The room in GiB, margin aside, of a process that holds 3 GiB and has touched 1, on a machine with 8 free.
    fn room_with(files: &[(&str, &str)]) -> u64 {
        let machine = [
            ("/proc/meminfo", "MemTotal: 16777216 kB\nMemAvailable:  7340032 kB\nSwapFree: 1048576 kB"),
            ("/proc/self/status", "VmSize:\t5242880 kB\nRssAnon:\t1048576 kB\nVmData:\t3145728 kB"),
        ];
        let read = |path: &Path| files.iter().chain(&machine).find(|file| path == file.0).map(|file| file.1.to_owned());
        (room(3 * GIB, &read).unwrap() + MARGIN) / GIB
    }

    #[test]
    fn the_tightest_limit_counts_less_what_is_still_untouched() {
        assert_eq!(room(0, &|_| None), None);
        assert_eq!(room_with(&[]), 6);
        let limits = "Max data size  unlimited unlimited bytes\nMax address space  6442450944 unlimited bytes";
        assert_eq!(room_with(&[("/proc/self/limits", limits)]), 1);
        let parent = [
            ("/proc/self/cgroup", "0::/pod/job"),
            ("/sys/fs/cgroup/pod/job/memory.max", "max"),
            ("/sys/fs/cgroup/pod/memory.max", "6442450944\n"),
            ("/sys/fs/cgroup/pod/memory.current", "3221225472\n"),
            ("/sys/fs/cgroup/pod/memory.stat", "inactive_file 1073741824\nactive_file 0"),
        ];
        assert_eq!(room_with(&parent), 2);
        // A container of the first version sees its own group at the root.
        let container = [
            ("/proc/self/cgroup", "5:cpu:/\n4:memory:/docker/1f"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "6442450944"),
            ("/sys/fs/cgroup/memory/memory.usage_in_bytes", "1073741824"),
            ("/sys/fs/cgroup/memory/memory.stat", ""),
        ];
        assert_eq!(room_with(&container), 3);
    }
}
