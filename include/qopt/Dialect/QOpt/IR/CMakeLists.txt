qopt_tablegen(QuantInterfaces.td
  QuantInterfaces.h.inc -gen-op-interface-decls
  QuantInterfaces.cpp.inc -gen-op-interface-defs)
