//! See [`narrowcast_fuzz::kernels`].

#![no_main]

narrowcast_fuzz::libfuzzer_target!(kernels);
