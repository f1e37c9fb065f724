//! See [`narrowcast_fuzz::manifests`].

#![no_main]

narrowcast_fuzz::libfuzzer_target!(manifests);
