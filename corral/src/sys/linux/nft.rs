//! The two nftables expressions that the nftnl crate lacks.

use std::{ffi::CStr, ptr::NonNull};

use nftnl::{
    Rule,
    expr::{Expression, Register},
    nftnl_sys as sys,
};

/// Hands the packet to the transparent socket on the port held in the register.
pub struct Tproxy(pub Register);

/// Copies the packet to an NFLOG group.
pub struct Log(pub u16);

fn allocate(name: &CStr) -> NonNull<sys::nftnl_expr> {
    // SAFETY: the name is a C string.
    NonNull::new(unsafe { sys::nftnl_expr_alloc(name.as_ptr()) })
        .expect("libnftnl 1.1.2 has this expression")
}

impl Expression for Tproxy {
    fn to_expr(&self, _: &Rule) -> NonNull<sys::nftnl_expr> {
        let expression = allocate(c"tproxy");
        for (attribute, value) in [
            (sys::NFTNL_EXPR_TPROXY_FAMILY, libc::NFPROTO_UNSPEC as u32),
            (sys::NFTNL_EXPR_TPROXY_REG_PORT, self.0.to_raw()),
        ] {
            // SAFETY: the expression is live, and both attributes are 32 bits wide.
            unsafe { sys::nftnl_expr_set_u32(expression.as_ptr(), attribute as u16, value) };
        }
        expression
    }
}

impl Expression for Log {
    fn to_expr(&self, _: &Rule) -> NonNull<sys::nftnl_expr> {
        let expression = allocate(c"log");
        // SAFETY: the expression is live, and the attribute is 16 bits wide.
        unsafe {
            sys::nftnl_expr_set_u16(
                expression.as_ptr(),
                sys::NFTNL_EXPR_LOG_GROUP as u16,
                self.0,
            )
        };
        expression
    }
}
