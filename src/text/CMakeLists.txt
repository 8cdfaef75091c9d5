lockstep_component(text lockstep_format deps::pcre2)
