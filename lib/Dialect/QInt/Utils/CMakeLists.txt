add_qopt_library(QOptQIntUtils Expr.cpp LINK_LIBS QOptQIntDialect)
