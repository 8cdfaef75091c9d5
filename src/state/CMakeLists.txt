lockstep_component(state lockstep_backend deps::xxhash)
