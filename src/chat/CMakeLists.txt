lockstep_component(chat lockstep_text deps::json)
