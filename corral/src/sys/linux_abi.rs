//! Linux's numbers, as x86-64 and Arm share them. The sandbox's kernel is Linux wherever corral
//! runs, and libc's numbers are those of the user's own system.

macro_rules! numbers {
    ($($name:ident: $kind:ty = $value:expr),+ $(,)?) => {$(
        pub const $name: $kind = $value;
        #[cfg(target_os = "linux")]
        const _: () = assert!($name == libc::$name);
    )+};
}

numbers! {
    AF_UNIX: i32 = 1,
    AF_INET: i32 = 2,
    AF_INET6: i32 = 10,
    AF_NETLINK: i32 = 16,
    AF_PACKET: i32 = 17,
    CLONE_NEWNS: i32 = 0x2_0000,
    CLONE_NEWCGROUP: i32 = 0x200_0000,
    CLONE_NEWUTS: i32 = 0x400_0000,
    CLONE_NEWIPC: i32 = 0x800_0000,
    CLONE_NEWUSER: i32 = 0x1000_0000,
    CLONE_NEWPID: i32 = 0x2000_0000,
    CLONE_NEWNET: i32 = 0x4000_0000,
    ENOSYS: i32 = 38,
    IPPROTO_ICMP: i32 = 1,
    IPPROTO_TCP: i32 = 6,
    IPPROTO_UDP: i32 = 17,
    IPPROTO_ICMPV6: i32 = 58,
    IPPROTO_SCTP: i32 = 132,
    IPPROTO_MPTCP: i32 = 262,
    NFULA_PAYLOAD: i32 = 9,
    O_CREAT: i32 = 0o100,
    S_IFCHR: u32 = 0o20000,
    S_ISGID: u32 = 0o2000,
    S_ISUID: u32 = 0o4000,
}

/// `O_TMPFILE` without `O_DIRECTORY`, which differs between processors.
pub const O_TMPFILE_ALONE: i32 = 0o2000_0000;
#[cfg(target_os = "linux")]
const _: () = assert!(O_TMPFILE_ALONE == libc::O_TMPFILE & !libc::O_DIRECTORY);
