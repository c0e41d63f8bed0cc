//! A network namespace for each host, and a switch between them that can drop and delay packets.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::{Condvar, Mutex};

use crate::shell::line;

/// Host 0 is the harness. A host's address is 10.7.GENERATION.(HOST + 1).
pub type Host = usize;

#[derive(Clone, Copy, Default)]
pub struct Link {
    /// The share of packets that is lost.
    pub loss: f32,
    pub delay: Duration,
}

pub const CUT: Link = Link { loss: 1.0, delay: Duration::ZERO };

/// By when they are due, and a number.
type Delayed = BTreeMap<(Instant, u64), (Host, Vec<u8>)>;

pub struct Network {
    devices: Vec<File>,
    /// From one host to another.
    links: Mutex<BTreeMap<(Host, Host), Link>>,
    generations: Mutex<Vec<u8>>,
    delayed: (Mutex<Delayed>, Condvar),
}

#[allow(unsafe_code)]
fn tun(name: &str) -> Result<File> {
    let device = File::options().read(true).write(true).open("/dev/net/tun")?;
    // SAFETY: all zeros are a valid request, which outlives the call.
    let failed = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(slot, byte)| *slot = byte as libc::c_char);
        request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
        libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, &request) != 0
    };
    if failed { Err(std::io::Error::last_os_error().into()) } else { Ok(device) }
}

fn ip(host: Host, command: &str) -> Result<String> {
    line(&if host == 0 { format!("ip {command}") } else { format!("ip -n host{host} {command}") })
}

impl Network {
    pub fn new(hosts: usize) -> Result<Arc<Self>> {
        std::fs::create_dir_all("/run/netns")?;
        line("mount -t tmpfs none /run/netns")?;
        let devices = (0..hosts).map(|host| tun(&format!("net{host}"))).collect::<Result<_>>()?;
        let network = Arc::new(Self {
            devices,
            links: Mutex::default(),
            generations: vec![0; hosts].into(),
            delayed: Default::default(),
        });
        for host in 0..hosts {
            if host > 0 {
                line(&format!("ip netns add host{host}"))?;
                line(&format!("ip link set net{host} netns host{host}"))?;
            }
            for command in [
                "link set lo up".to_owned(),
                format!("link set net{host} mtu 30000 up"),
                format!("address add {}/16 dev net{host}", network.address(host)),
            ] {
                ip(host, &command)?;
            }
            let switch = network.clone();
            std::thread::spawn(move || switch.forward(host));
        }
        let switch = network.clone();
        std::thread::spawn(move || switch.deliver_delayed());
        Ok(network)
    }

    pub fn address(&self, host: Host) -> String {
        format!("10.7.{}.{}", self.generations.lock()[host], host + 1)
    }

    /// Packets for its old address go nowhere.
    pub fn renumber(&self, host: Host) -> Result<()> {
        ip(host, &format!("address flush dev net{host}"))?;
        let next = self.generations.lock()[host] % 250 + 1;
        self.generations.lock()[host] = next;
        ip(host, &format!("address add {}/16 dev net{host}", self.address(host))).map(drop)
    }

    pub fn all(&self) -> Vec<Host> {
        (0..self.devices.len()).collect()
    }

    pub fn set(&self, from: &[Host], to: &[Host], link: Link) {
        self.links.lock().extend(from.iter().flat_map(|from| to.iter().map(move |to| ((*from, *to), link))));
    }

    pub fn set_both_ways(&self, these: &[Host], those: &[Host], link: Link) {
        self.set(these, those, link);
        self.set(those, these, link);
    }

    pub fn heal(&self) {
        self.links.lock().clear();
    }

    fn forward(&self, from: Host) {
        let (mut buffer, mut number) = (vec![0; 1 << 16], from as u64);
        while let Ok(length) = (&self.devices[from]).read(&mut buffer) {
            let packet = &buffer[..length];
            let (Some(4), Some(&[10, 7, generation, last @ 1..=u8::MAX])) =
                (packet.first().map(|byte| byte >> 4), packet.get(16..20))
            else {
                continue;
            };
            let to = Host::from(last - 1);
            let link = self.links.lock().get(&(from, to)).copied().unwrap_or_default();
            if self.generations.lock().get(to) != Some(&generation) || fastrand::f32() < link.loss {
                continue;
            } else if link.delay.is_zero() {
                (&self.devices[to]).write_all(packet).ok();
            } else {
                number += self.devices.len() as u64;
                self.delayed.0.lock().insert((Instant::now() + link.delay, number), (to, packet.to_vec()));
                self.delayed.1.notify_one();
            }
        }
    }

    fn deliver_delayed(&self) {
        let mut delayed = self.delayed.0.lock();
        loop {
            match delayed.first_key_value().map(|((due, _), _)| *due) {
                Some(due) if due <= Instant::now() => {
                    _ = delayed.pop_first().map(|(_, (to, packet))| (&self.devices[to]).write_all(&packet))
                }
                Some(due) => _ = self.delayed.1.wait_until(&mut delayed, due),
                None => self.delayed.1.wait(&mut delayed),
            }
        }
    }
}
