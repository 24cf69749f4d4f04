"""A Django project that knows nothing of pyworkq, under ASGI. Its folder holds `rows.db`."""

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.db import connection
from django.http import JsonResponse
from django.urls import path

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "rows.db"}},
)


def empty(request):
    return JsonResponse("ok", safe=False)


def query(request):
    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM rows WHERE id >= 7 LIMIT 5")
        assert len(cursor.fetchall()) == 5
    return empty(request)


urlpatterns = [path("empty", empty), path("query", query)]
app = get_asgi_application()
