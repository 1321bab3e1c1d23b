//! Types shared by corral and its eBPF programs.
#![no_std]
