//! The processes of a data-parallel run, as torchrun's variables describe them.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use gral::Device;
use gral::collective::{Communicator, UniqueId};

/// Which of a run's processes this is.
pub struct Ranks {
    /// Its number. Rank 0 shows the progress, and saves.
    pub rank: usize,
    /// How many there are.
    pub size: usize,
    /// The number of its device on this machine.
    pub local: usize,
}

fn variable<T: FromStr>(name: &str, default: T) -> Result<T> {
    match std::env::var(name) {
        Ok(value) if !value.is_empty() => value.parse().map_err(|_| anyhow!("{name} cannot be `{value}`")),
        _ => Ok(default),
    }
}

impl Ranks {
    /// Reads `RANK`, `WORLD_SIZE` and `LOCAL_RANK`.
    pub fn from_env() -> Result<Self> {
        let (rank, size) = (variable("RANK", 0)?, variable("WORLD_SIZE", 1)?);
        ensure!(rank < size, "RANK is {rank}, and must be below WORLD_SIZE, which is {size}");
        Ok(Self { rank, size, local: variable("LOCAL_RANK", 0)? })
    }

    /// Meets the other ranks, if there are any. Rank 0 hands out the communicator's id at `MASTER_ADDR`, on the port
    /// after `MASTER_PORT`, which torchrun holds itself.
    pub fn join(&self, device: &Device) -> Result<Option<Communicator>> {
        if self.size == 1 {
            return Ok(None);
        }
        let timeout = Duration::from_secs(variable("TIMEOUT_SECONDS", 600u32)?.into());
        let host = variable("MASTER_ADDR", String::from("127.0.0.1"))?;
        let port = variable("MASTER_PORT", 29_500u16)?.checked_add(1).context("MASTER_PORT must be below 65535")?;
        // Every rank makes an id, so that one whose device has no collectives says so at once.
        let mut id = UniqueId::new(device).context("WORLD_SIZE asks for several ranks")?.to_bytes();
        let deadline = Instant::now() + timeout;
        let mut exchange = || {
            if self.rank > 0 {
                let mut first = until(deadline, || TcpStream::connect((&*host, port)))?;
                first.set_read_timeout(Some(timeout))?;
                return first.read_exact(&mut id);
            }
            let listener = TcpListener::bind((&*host, port))?;
            listener.set_nonblocking(true)?;
            (1..self.size).try_for_each(|_| until(deadline, || listener.accept())?.0.write_all(&id))
        };
        exchange().with_context(|| format!("the {} ranks did not meet at {host}:{port}", self.size))?;
        Ok(Some(Communicator::new(device, &UniqueId::from_bytes(id), self.rank, self.size, timeout)?))
    }
}

/// Tries again and again, since the other side may not have started yet.
fn until<T>(deadline: Instant, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    loop {
        match attempt() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
            Err(error) => return Err(io::Error::other(format!("TIMEOUT_SECONDS have passed: {error}"))),
            done => return done,
        }
    }
}
