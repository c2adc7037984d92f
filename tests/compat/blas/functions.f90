! The functions of BLAS whose results come back in more than one way, for unit increments.
complex function cdotu(n, x, incx, y, incy)
  complex :: x(n), y(n)
  cdotu = sum(x * y)
end
complex function cdotc(n, x, incx, y, incy)
  complex :: x(n), y(n)
  cdotc = dot_product(x, y)
end
complex(8) function zdotu(n, x, incx, y, incy)
  complex(8) :: x(n), y(n)
  zdotu = sum(x * y)
end
complex(8) function zdotc(n, x, incx, y, incy)
  complex(8) :: x(n), y(n)
  zdotc = dot_product(x, y)
end
real function sdot(n, x, incx, y, incy)
  real :: x(n), y(n)
  sdot = sum(x * y)
end
real function sdsdot(n, start, x, incx, y, incy)
  real :: x(n), y(n)
  sdsdot = start + sum(x * y)
end
real function sasum(n, x, incx)
  real :: x(n)
  sasum = sum(abs(x))
end
real function snrm2(n, x, incx)
  real :: x(n)
  snrm2 = norm2(x)
end
real function scasum(n, x, incx)
  complex :: x(n)
  scasum = sum(abs(x%re) + abs(x%im))
end
real function scnrm2(n, x, incx)
  complex :: x(n)
  scnrm2 = norm2(abs(x))
end
real function scabs1(x)
  complex :: x
  scabs1 = abs(x%re) + abs(x%im)
end
integer function isamax(n, x, incx)
  real :: x(n)
  isamax = merge(maxloc(abs(x), 1), 0, incx > 0)
end
