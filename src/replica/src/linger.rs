//! A wait that may be far shorter than a tick of tokio's clock.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Linger(AsyncFd<OwnedFd>);

impl Linger {
    pub fn new() -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC)?;
        #[allow(unsafe_code)]
        // SAFETY: it owns the descriptor, which nothing else can close or replace.
        let timer = unsafe { AsyncFd::register_with_interest(timer, Interest::READABLE) }?;
        Ok(Self(timer))
    }

    /// A timer that fails only cuts the wait short.
    pub async fn wait(&mut self, time: Duration) {
        let it_value = Timespec { tv_sec: 0, tv_nsec: time.as_nanos().clamp(1, 999_999_999) as _ };
        if timerfd_settime(
            &self.0,
            TimerfdTimerFlags::empty(),
            &Itimerspec { it_interval: Timespec::default(), it_value },
        )
        .is_ok()
        {
            self.0.async_io(Interest::READABLE, |timer| Ok(rustix::io::read(timer, &mut [0; 8])?)).await.ok();
        }
    }
}
