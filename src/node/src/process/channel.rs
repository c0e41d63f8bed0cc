//! Messages between a node and its warden, with file descriptors attached, over a socket pair.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use quorun_api::Fence;
use quorun_api::encoding::{decode, encode};
use quorun_machine::Exit;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::net::UnixDatagram;

use super::Launch;

/// Holds the longest argument list, and fits the socket's default buffer.
const LARGEST_MESSAGE: usize = 200 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Comes with stdin, stdout and stderr.
    Spawn(Launch),
    /// TERM now, and KILL after the grace.
    Stop {
        fence: Fence,
        grace: Duration,
    },
    /// STOP, which is answered with [`Notice::Paused`].
    Pause(Fence),
    Resume(Fence),
    /// The node's lease now counts from this uptime.
    Lease(Duration),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// No process of an earlier warden is left.
    Ready,
    /// The process and all its descendants are gone.
    Ended(Fence, Exit),
    /// With its process id, unless it has ended.
    Paused(Fence, Option<u32>),
}

/// tokio's datagram socket serves only to wait until this one, which also keeps messages apart, is ready.
pub struct Channel(UnixDatagram);

impl Channel {
    pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
        Ok(net::socketpair(net::AddressFamily::UNIX, net::SocketType::SEQPACKET, net::SocketFlags::CLOEXEC, None)?)
    }

    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        let socket = std::os::unix::net::UnixDatagram::from(socket);
        socket.set_nonblocking(true)?;
        UnixDatagram::from_std(socket).map(Self)
    }

    pub async fn send(&self, message: &impl Serialize, files: &[OwnedFd]) -> io::Result<()> {
        let (bytes, files) = (encode(message), files.iter().map(AsFd::as_fd).collect::<Vec<_>>());
        if bytes.len() > LARGEST_MESSAGE {
            return Err(io::ErrorKind::ArgumentListTooLong.into());
        }
        let send = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&files));
            Ok(net::sendmsg(&self.0, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL)?)
        };
        self.0.async_io(Interest::WRITABLE, send).await.map(drop)
    }

    /// Fails once the other side is gone.
    pub async fn receive<T: DeserializeOwned>(&self, buffer: &mut Vec<u8>) -> io::Result<(T, Vec<OwnedFd>)> {
        buffer.resize(LARGEST_MESSAGE, 0);
        let receive = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let flags = RecvFlags::CMSG_CLOEXEC;
            let length = net::recvmsg(&self.0, &mut [IoSliceMut::new(buffer)], &mut control, flags)?.bytes;
            let files = control.drain().filter_map(|message| match message {
                RecvAncillaryMessage::ScmRights(files) => Some(files),
                _ => None,
            });
            Ok((length, files.flatten().collect()))
        };
        match self.0.async_io(Interest::READABLE, receive).await? {
            (0, _) => Err(io::ErrorKind::UnexpectedEof.into()),
            (length, files) => Ok((decode(&buffer[..length]).map_err(io::Error::other)?, files)),
        }
    }
}
