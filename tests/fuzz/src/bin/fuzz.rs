//! Runs the target that `$FUZZ_TARGET` names. With none, lists them.
#![no_main]

use std::sync::LazyLock;

use corral_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS
        .iter()
        .find(|target| target.name == name)
        .unwrap_or_else(|| {
            TARGETS
                .iter()
                .for_each(|target| println!("{}", target.name));
            std::process::exit(0)
        })
});

libfuzzer_sys::fuzz_target!(
    init: for (index, seed) in TARGET.seeds.iter().enumerate() {
        std::fs::write(format!("corpus/seed-{index}"), seed).expect("the corpus folder is writable");
    },
    |input: &[u8]| (TARGET.run)(input)
);
