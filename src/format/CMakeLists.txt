lockstep_component(format lockstep_base deps::json)
# At -O2, g++ vectorises no loop whose length it does not know.
set_source_files_properties(decode_row.cpp PROPERTIES COMPILE_OPTIONS -O3)
